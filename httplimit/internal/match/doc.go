// Package match decides which rules apply to a request, and which client sent it.
//
//   - A [Pattern] is a method, host and path, as net/http's ServeMux writes them.
//   - An [Index] finds the rules whose Pattern matches, however many there are.
//   - A [Filter] holds one rule's conditions from a rule file, which are tried in turn.
//   - [Proxies] find the client's address, and [AppendClientKey] spells it one way.
//
// A client must gain nothing by writing its request oddly, and servers differ in how they read an
// odd one. So what brings a limit on holds if any reading of the request meets it, and what lifts
// a limit holds only if every reading does.
//
// That is why a ServeMux cannot do the job. It tells apart spellings of a path that the server
// behind a gateway may treat as one. It also picks one pattern, where every matching rule must apply.
package match
