// Package container has the queues that the rest is built from. Their memory follows their
// length. None is safe for concurrent use.
package container
