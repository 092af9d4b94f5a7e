package existence

import (
	"encoding/binary"
	"errors"
)

type kind byte

const (
	kindAdd     kind = 1 + iota
	kindRemove       // has no effect on an id that may have been added after it
	kindRebuild      // calls for a scan that begins after this message
)

// An author names one change: who made it, and its place among theirs.
type author struct{ instance, sequence uint64 }

// follows reports whether a was certainly made after b.
func (a author) follows(b author) bool { return a.instance == b.instance && a.sequence > b.sequence }

// A change is the body of a message on a filter's topic.
type change struct {
	kind   kind
	author author
	seen   uint64   // a count that the log had reached before the change was made
	hashes []uint64 // added
	ids    []string // removed; in full, so that no other id can be taken for one
}

// Version 1 of the change format, little-endian:
//
//	version(1) kind(1) instance(8) sequence(8) seen(8) items
//
// An addition's items are hashes(8). A removal's are length(1) id.
const (
	changeVersion = 1
	changeHeader  = 26
	maxRemovedID  = 255
)

var errUnreadable = errors.New("it is damaged, or from another release")

func (c change) encode() []byte {
	b := appendWords([]byte{changeVersion, byte(c.kind)}, c.author.instance, c.author.sequence, c.seen)
	return appendIDs(appendWords(b, c.hashes...), c.ids)
}

func decodeChange(b []byte) (change, error) {
	if len(b) < changeHeader || b[0] != changeVersion {
		return change{}, errUnreadable
	}
	header, items := readWords(b[2:changeHeader]), b[changeHeader:]
	c := change{kind: kind(b[1]), author: author{header[0], header[1]}, seen: header[2]}
	var err error
	switch {
	case c.kind == kindAdd && len(items)%8 == 0:
		c.hashes = readWords(items)
	case c.kind == kindRemove:
		c.ids, err = readIDs(items)
	case c.kind == kindRebuild && len(items) == 0:
	default:
		err = errUnreadable
	}
	return c, err
}

func appendWords(b []byte, words ...uint64) []byte {
	for _, w := range words {
		b = binary.LittleEndian.AppendUint64(b, w)
	}
	return b
}

func readWords(b []byte) (words []uint64) {
	for ; len(b) >= 8; b = b[8:] {
		words = append(words, binary.LittleEndian.Uint64(b))
	}
	return words
}

func appendIDs(b []byte, ids []string) []byte {
	for _, id := range ids {
		b = append(append(b, byte(len(id))), id...)
	}
	return b
}

func readIDs(b []byte) (ids []string, err error) {
	for len(b) > 0 {
		end := 1 + int(b[0])
		if end > len(b) {
			return nil, errUnreadable
		}
		ids, b = append(ids, string(b[1:end])), b[end:]
	}
	return ids, nil
}
