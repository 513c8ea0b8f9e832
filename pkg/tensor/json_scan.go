package tensor

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/trestle-ml/trestle/pkg/status"
)

// scanner reads JSON. It stands in for encoding/json, which boxes every number of a nested list,
// and refuses the bare NaN and Infinity that Python writes and the trailing commas that people leave.
type scanner struct {
	data []byte
	at   int
	// comments is set for a file, which a person may have annotated with //, /* */ or #.
	comments bool
}

// leaf is one element of a tensor, before its type is known.
type leaf struct {
	text   []byte
	quoted bool
}

func (s *scanner) errorf(format string, args ...any) error {
	before := s.data[:s.at]
	line, column := 1+bytes.Count(before, []byte("\n")), len(before)-bytes.LastIndexByte(before, '\n')
	return status.Invalidf("line %d, column %d: "+format, append([]any{line, column}, args...)...)
}

func (s *scanner) unexpected(want string) error {
	if s.peek(); s.at == len(s.data) {
		return s.errorf("want %s, got the end of the JSON", want)
	}
	return s.errorf("want %s, got %q", want, s.data[s.at:min(s.at+12, len(s.data))])
}

// peek skips white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for s.at < len(s.data) {
		switch c := s.data[s.at]; {
		case c == ' ' || c == '\n' || c == '\r' || c == '\t':
			s.at++
		case c != '/' && c != '#' || !s.comments || !s.skipComment():
			return c
		}
	}
	return 0
}

func (s *scanner) skipComment() bool {
	rest, closing := s.data[s.at:], "\n"
	if bytes.HasPrefix(rest, []byte("/*")) {
		closing = "*/"
	} else if rest[0] != '#' && !bytes.HasPrefix(rest, []byte("//")) {
		return false
	}
	_, after, _ := bytes.Cut(rest, []byte(closing))
	s.at = len(s.data) - len(after)
	return true
}

func (s *scanner) accept(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *scanner) end() error {
	if s.peek(); s.at < len(s.data) {
		return s.unexpected("the end of the JSON")
	}
	return nil
}

// sequence calls item for each element between a pair of brackets or braces.
func (s *scanner) sequence(opening, closing byte, item func() error) error {
	if !s.accept(opening) {
		return s.unexpected(string(opening))
	}
	for !s.accept(closing) {
		if err := item(); err != nil {
			return err
		}
		if !s.accept(',') && s.peek() != closing {
			return s.unexpected("a comma or " + string(closing))
		}
	}
	return nil
}

// object calls member for each key, which must read the key's value.
func (s *scanner) object(member func(key string) error) error {
	return s.sequence('{', '}', func() error {
		key, err := s.text()
		if err != nil {
			return err
		}
		if !s.accept(':') {
			return s.unexpected("a colon")
		}
		return member(string(key))
	})
}

func (s *scanner) text() ([]byte, error) {
	if s.peek() != '"' {
		return nil, s.unexpected("a string in double quotes")
	}
	end, escaped := s.at+1, false
	for ; end < len(s.data) && s.data[end] != '"'; end++ {
		if s.data[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	if end >= len(s.data) {
		return nil, s.errorf("a string has no closing quote")
	}
	text := s.data[s.at+1 : end]
	if !utf8.Valid(text) {
		return nil, s.errorf(`a string is not UTF-8; save the file as UTF-8, or give raw bytes as {"b64": "..."}`)
	}
	if escaped {
		var unescaped string
		if err := json.Unmarshal(s.data[s.at:end+1], &unescaped); err != nil {
			return nil, s.errorf("%v", err)
		}
		text = []byte(unescaped)
	}
	s.at = end + 1
	return text, nil
}

func (s *scanner) base64() ([]byte, error) {
	encoded, err := s.text()
	if err != nil {
		return nil, err
	}
	decoded, err := base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(encoded, "="))
	if err != nil {
		return nil, s.errorf("%v", err)
	}
	return decoded, nil
}

func (s *scanner) leaf() (leaf, error) {
	switch s.peek() {
	case '"':
		text, err := s.text()
		return leaf{text, true}, err
	case '{':
		value := leaf{}
		err := s.object(func(key string) (err error) {
			if key == "b64" {
				value.quoted = true
				value.text, err = s.base64()
				return err
			}
			return s.errorf(`an object among a tensor's values must be {"b64": "..."}, got the key %q`, key)
		})
		if err == nil && !value.quoted {
			err = s.errorf("an empty object is not a value")
		}
		return value, err
	}
	start := s.at
	for s.at < len(s.data) && s.data[s.at] > ' ' && strings.IndexByte(`,[]{}":/#`, s.data[s.at]) < 0 {
		s.at++
	}
	if s.at == start {
		return leaf{}, s.unexpected("a value")
	}
	return leaf{text: s.data[start:s.at]}, nil
}

// skip passes over any value.
func (s *scanner) skip(depth int) error {
	switch c := s.peek(); {
	case depth > maxRank:
		return s.errorf("values are nested more than %d deep", maxRank)
	case c == '[':
		return s.sequence('[', ']', func() error { return s.skip(depth + 1) })
	case c == '{':
		return s.object(func(string) error { return s.skip(depth + 1) })
	default:
		_, err := s.leaf()
		return err
	}
}

// nested is a value or a nested list of them, flattened.
type nested struct {
	shape  Shape
	leaves []leaf
}

func (s *scanner) nested(n *nested, depth int) error {
	const ragged = "the nested lists are uneven"
	if s.peek() != '[' {
		if depth != len(n.shape) {
			return s.errorf("%s: want a list, got a value", ragged)
		}
		value, err := s.leaf()
		n.leaves = append(n.leaves, value)
		return err
	}
	if depth == len(n.shape) {
		if len(n.leaves) > 0 {
			return s.errorf("%s: want a value, got a list", ragged)
		}
		if depth == maxRank {
			return s.errorf("lists are nested more than %d deep", maxRank)
		}
		n.shape = append(n.shape, -1)
	}
	length := 0
	if err := s.sequence('[', ']', func() error { length++; return s.nested(n, depth+1) }); err != nil {
		return err
	}
	if want := n.shape[depth]; want >= 0 && want != length {
		return s.errorf("%s: want %d elements, got %d", ragged, want, length)
	}
	n.shape[depth] = length
	return nil
}
