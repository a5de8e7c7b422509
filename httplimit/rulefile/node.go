package rulefile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/check"
)

// The file is walked as nodes, not decoded into structs, so that every error has
// a line.
const (
	maxItems    = 64          // in a list or mapping within a rule
	maxText     = 512         // bytes in a name or value
	maxExpanded = 2 * maxSize // of the file with its aliases written out
	maxDepth    = 8           // the deepest node that is ever read: a literal in an "unless"
)

// A tab that indents, or a no-break space pasted from a web page.
var falseSpace = regexp.MustCompile(`(?m)^ *\t|^[^#\n]*\x{A0}`)

type lineError struct {
	line int
	error
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.error) }
func (e lineError) Unwrap() error { return e.error }

// at gives err the line of n, unless it has one.
func at(n *yaml.Node, err error) error {
	if _, placed := errors.AsType[lineError](err); placed || err == nil {
		return err
	}
	return lineError{n.Line, err}
}

// document returns the root of the file's one YAML document.
func document(text string) (root *yaml.Node, _ error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, check.Invalid("file", `it is empty; write "rules: []" for no rules`)
		case errors.Is(err, io.EOF):
			return root, checkTags(root, characters(text))
		case err != nil:
			return nil, syntaxError(err)
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case root != nil:
			return nil, at(doc.Content[0], check.Invalid("file", "it has a second YAML document"))
		case spend(maxExpanded, doc.Content[0], maxDepth) < 0:
			return nil, check.Invalid("file", "over 2 MiB with its aliases written out")
		default:
			root = doc.Content[0]
		}
	}
}

// characters splits a file as YAML counts lines and columns. Without its zero
// bytes, ASCII saved as UTF-16 counts the same.
func characters(text string) (lines [][]rune) {
	for line := range strings.Lines(strings.NewReplacer("\x00", "", "\ufeff", "", "\r\x00\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)) {
		lines = append(lines, []rune(line))
	}
	return lines
}

// checkTags refuses a value written with a "!" before it, which its author meant
// as "not" and YAML reads as a tag. The decoder drops a bare one, as in "! pro",
// so it has to be found in the text.
func checkTags(n *yaml.Node, lines [][]rune) error {
	inText := n.Line <= len(lines) && n.Column <= len(lines[n.Line-1])
	standardTag := n.Style&yaml.TaggedStyle != 0 && strings.HasPrefix(n.Tag, "!!") // such as !!str
	if inText && lines[n.Line-1][n.Column-1] == '!' && !standardTag {
		return at(n, check.Invalid("value", `"!" `+doesNotNegate))
	}
	for _, child := range n.Content {
		if err := checkTags(child, lines); err != nil {
			return err
		}
	}
	return nil
}

// spend takes the size of n, down to the given depth, from a budget. It stops once
// the budget is below 0.
func spend(budget int, n *yaml.Node, depth int) int {
	n = resolve(n)
	budget -= len(n.Value) + 1
	for i := 0; i < len(n.Content) && depth > 1 && budget >= 0; i++ {
		budget = spend(budget, n.Content[i], depth-1)
	}
	return budget
}

func syntaxError(err error) error {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok || e.Mark.Line == 0 {
		return check.Invalid("YAML", err.Error())
	}
	why := e.Message
	if e.ContextMsg != "" && e.ContextMark.Line != e.Mark.Line {
		why += fmt.Sprintf(", %s from line %d", e.ContextMsg, e.ContextMark.Line)
	}
	return lineError{e.Mark.Line, check.Invalid("YAML", why)}
}

// withHint points out a space that looks right and is not, since it can be the
// cause of nearly any error.
func withHint(err error, text string) error {
	found := falseSpace.FindStringIndex(text)
	if found == nil {
		return err
	}
	line := 1 + strings.Count(text[:found[0]], "\n")
	return fmt.Errorf("%w; line %d has a tab or a no-break space, where YAML wants plain spaces", err, line)
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// scalar returns the text of a single value.
func scalar(what string, n *yaml.Node) (string, error) {
	switch v := resolve(n); {
	case v.Kind != yaml.ScalarNode:
		return "", at(n, check.Invalid(what, "want a single value"))
	case len(v.Value) > maxText:
		return "", at(n, check.Invalid(what, fmt.Sprintf("over %d bytes", maxText)))
	case isNull(v) || strings.TrimSpace(v.Value) == "":
		return "", at(n, check.Invalid(what, "the value is missing"))
	default:
		return strings.TrimSpace(v.Value), nil
	}
}

// eachItem visits the items of a list, or n alone if it is not one, and gives an
// error its item's line.
func eachItem(what string, n *yaml.Node, visit func(item *yaml.Node) error) error {
	list := resolve(n)
	if list.Kind != yaml.SequenceNode {
		return at(n, visit(n))
	}
	if len(list.Content) == 0 || len(list.Content) > maxItems {
		return check.Invalid(what, fmt.Sprintf("want 1 to %d items", maxItems))
	}
	for _, item := range list.Content {
		if err := visit(item); err != nil {
			return at(item, err)
		}
	}
	return nil
}

// eachValue is eachItem for items that are single values.
func eachValue(what string, n *yaml.Node, visit func(text string) error) error {
	return eachItem(what, n, func(item *yaml.Node) error {
		text, err := scalar(what, item)
		if err != nil {
			return err
		}
		return visit(text)
	})
}

// pair returns the name and value of a mapping that has one field and no more.
func pair(what string, n *yaml.Node) (name, value string, ok bool) {
	n = resolve(n)
	if n.Kind != yaml.MappingNode || len(n.Content) != 2 {
		return "", "", false
	}
	name, badName := scalar(what, n.Content[0])
	value, badValue := scalar(what, n.Content[1])
	return name, value, badName == nil && badValue == nil
}

// eachField visits the fields of a mapping, and gives an error its field's line.
func eachField(what string, n *yaml.Node, visit func(name string, value *yaml.Node) error) error {
	mapping := resolve(n)
	if mapping.Kind != yaml.MappingNode {
		return at(n, check.Invalid(what, `want fields, each written "name: value"`))
	}
	if len(mapping.Content) > 2*maxItems {
		return at(n, check.Invalid(what, fmt.Sprintf("over %d fields", maxItems)))
	}
	for field := range slices.Chunk(mapping.Content, 2) {
		name, err := scalar("field name", field[0])
		if err == nil {
			err = visit(name, field[1])
		}
		if err != nil {
			return at(field[0], err)
		}
	}
	return nil
}
