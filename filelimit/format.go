package filelimit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/check"
)

// A file is a line such as "sluice filelimit 1 crc32:0a1b2c3d", and then a document in JSON.
// The checksum is of the document without its white space, so an editor may change line ends and
// spacing. docs/files.md has the fields. Every later release must read this version.
const (
	magic   = "sluice filelimit "
	version = 1

	// editorSlack is what an editor may add to a full file: a byte-order mark, and line ends.
	editorSlack = 64
)

func badFile(format string, args ...any) error {
	return check.Invalid("file", fmt.Sprintf(format, args...))
}

func damaged(cause error) error {
	return badFile("it is damaged: %v; restore it, or delete it to start with every quota whole", cause)
}

func checksum(body []byte) string { return fmt.Sprintf("crc32:%08x", crc32.ChecksumIEEE(body)) }

// encode forgets what has ended, and returns the text of the rest.
func encode(s *state) []byte {
	s.forgetEnded()
	body, err := json.Marshal(documentOf(s))
	if err != nil {
		panic(err) // a document has only numbers, text and valid algorithms
	}
	return fmt.Appendf(nil, "%s%d %s\n%s\n", magic, version, checksum(body), body)
}

func decode(text []byte) (*state, error) {
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
	if len(text) == 0 {
		return newState(0), nil
	}
	sum, rest, err := cutHeader(text)
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	if err := json.Compact(&body, rest); err != nil {
		return nil, damaged(err)
	}
	if want := checksum(body.Bytes()); !strings.EqualFold(sum, want) {
		return nil, damaged(fmt.Errorf("its first line says %.20q, but the rest has %s", sum, want))
	}
	var doc document
	if err := json.Unmarshal(body.Bytes(), &doc); err != nil {
		return nil, damaged(err)
	}
	s, err := doc.state()
	if err != nil {
		return nil, damaged(err)
	}
	return s, nil
}

// cutHeader checks the first line, and returns its checksum and the lines after it.
func cutHeader(text []byte) (sum string, rest []byte, err error) {
	if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
		return "", nil, badFile("it is in UTF-16; save it as UTF-8")
	}
	end := bytes.IndexAny(text, "\r\n")
	if end < 0 {
		end = len(text)
	}
	header := strings.ToLower(strings.Join(strings.Fields(string(text[:end])), " "))
	header, ours := strings.CutPrefix(header, magic)
	if !ours {
		return "", nil, badFile("it is something else, or damaged: it does not begin with %q", magic)
	}
	number, sum, _ := strings.Cut(header, " ")
	switch v, _ := strconv.Atoi(number); {
	case v > version:
		return "", nil, badFile("it has format %.20s, from a later release of Sluice; this one reads format %d", number, version)
	case v != version:
		return "", nil, damaged(fmt.Errorf("%.20q is no format", number))
	}
	return sum, text[end:], nil
}
