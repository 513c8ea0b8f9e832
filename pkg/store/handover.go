package store

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/trestle-ml/trestle/internal/pages"
)

const (
	// handoverTime is how long a copy outlives its last use.
	handoverTime = 3 * time.Second
	// handoverBytes bounds the copies. A file that does not fit is read from the server like any other.
	handoverBytes = 1 << 30
	// maxBlock is the most that a copy grows by at once.
	maxBlock = 16 << 20
)

// Handover is a write-through cache of uploads, shared by the connections of one process to its own server. The
// importer and the executor each read a whole file just after it was sent, and the server would copy every byte five
// times for each. Only a finished upload is found here, and uploads never change, so a copy cannot be stale.
//
// Give it to nats.InProcessServer in place of the server, and every Store on that connection uses it.
type Handover struct {
	nats.InProcessConnProvider

	bytes atomic.Int64
	// mu is held for reading while a copy's memory is in use.
	mu     sync.RWMutex
	copies map[string]*uploadCopy
}

// uploadCopy is the chunks of one upload. All but the last are of one size. A nil uploadCopy keeps nothing.
type uploadCopy struct {
	handover  *Handover
	blocks    []pages.Block
	spare     []byte
	chunks    [][]byte
	sequences []uint64
	hash      string
	expiry    *time.Timer
	// abandoned is set once a chunk has found no room.
	abandoned bool
}

// begin starts the copy of an upload, which must end in keep or free.
func (h *Handover) begin() *uploadCopy {
	if h == nil {
		return nil
	}
	return &uploadCopy{handover: h}
}

// room returns where to read the next chunk: in the copy if that can grow, or else in buffer, which is of the same size.
func (c *uploadCopy) room(buffer []byte) []byte {
	if c == nil || c.abandoned {
		return buffer
	}
	if len(c.spare) == 0 {
		size := len(buffer) * max(1, min(3*len(c.chunks), maxBlock/len(buffer)))
		block, err := pages.Allocate(size)
		if err == nil {
			c.blocks, c.spare = append(c.blocks, block), block.Bytes
		}
		if c.handover.bytes.Add(int64(len(block.Bytes))) > handoverBytes || err != nil {
			c.abandoned = true // the last chunk may still be in use
			return buffer
		}
	}
	return c.spare[:len(buffer)]
}

// sent notes how much of the last room was filled.
func (c *uploadCopy) sent(size int) {
	if c != nil && !c.abandoned {
		c.chunks, c.spare = append(c.chunks, c.spare[:size]), c.spare[size:]
	}
}

// stored notes where the server has put the next chunk.
func (c *uploadCopy) stored(sequence uint64) {
	if c != nil {
		c.sequences = append(c.sequences, sequence)
	}
}

func (c *uploadCopy) free() {
	if c == nil {
		return
	}
	for _, block := range c.blocks {
		c.handover.bytes.Add(-int64(len(block.Bytes)))
		block.Free()
	}
	c.blocks, c.spare, c.chunks = nil, nil, nil
}

// keep offers the copy to readers, under the id of its object.
func (c *uploadCopy) keep(object, hash string) {
	if c == nil || c.abandoned || len(c.chunks) == 0 {
		c.free()
		return
	}
	h := c.handover
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.copies == nil {
		h.copies = map[string]*uploadCopy{}
	}
	h.copies[object], c.hash, c.expiry = c, hash, time.AfterFunc(handoverTime, func() { h.drop(object) })
}

func (h *Handover) drop(object string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.copies[object].free()
	delete(h.copies, object)
}

// Close frees the copies that have yet to expire.
func (h *Handover) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.copies {
		c.expiry.Stop()
		c.free()
	}
	clear(h.copies)
}

// with reports whether there is a copy of an object, and use could do its work with it.
func (h *Handover) with(object string, use func(*uploadCopy) bool) bool {
	if h == nil {
		return false
	}
	h.mu.RLock()
	defer h.mu.RUnlock()
	c := h.copies[object]
	if c == nil {
		return false
	}
	c.expiry.Reset(handoverTime)
	return use(c)
}

// index fills in the index of an object if this process sent it, and so has worked out its hash already.
func (h *Handover) index(index *blobIndex, hash string, size int64) bool {
	return h.with(index.Object, func(c *uploadCopy) bool {
		if c.hash != hash || c.size() != size {
			return false
		}
		for i, chunk := range c.chunks {
			index.add(&jetstream.RawStreamMsg{Sequence: c.sequences[i], Data: chunk})
		}
		return true
	})
}

// read fills into from an offset of an object, if there is a copy of it.
func (h *Handover) read(object string, offset int64, into []byte) bool {
	return h.with(object, func(c *uploadCopy) bool {
		if offset+int64(len(into)) > c.size() {
			return false
		}
		for size := int64(len(c.chunks[0])); len(into) > 0; {
			n := copy(into, c.chunks[offset/size][offset%size:])
			into, offset = into[n:], offset+int64(n)
		}
		return true
	})
}

func (c *uploadCopy) size() int64 {
	last := len(c.chunks) - 1
	return int64(last)*int64(len(c.chunks[0])) + int64(len(c.chunks[last]))
}
