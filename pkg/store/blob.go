package store

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/trestle-ml/trestle/internal/codec"
	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/graph"
	"github.com/trestle-ml/trestle/pkg/status"
)

const (
	recentBlobs = 64
	// recentChunks saves fetching a chunk again for each of the small weights in it.
	recentChunks = 8
	// readWindow is how many chunks of one range are fetched at once.
	readWindow   = 3
	collectEvery = 8 << 20
)

// blobIndex says where the chunks of a verified object lie, so that any range can be read without the rest.
type blobIndex struct {
	// Object is the id in the subject of the chunks.
	Object string `msgpack:"object"`
	// Sequences holds each chunk's place in the stream, and Ends the offset at which it ends.
	Sequences []uint64 `msgpack:"sequences"`
	Ends      []int64  `msgpack:"ends"`
}

// start returns the offset of chunk i, or the size if that is one past the last.
func (b *blobIndex) start(i int) int64 {
	if i == 0 {
		return 0
	}
	return b.Ends[i-1]
}

func (b *blobIndex) size() int64 { return b.start(len(b.Ends)) }

// indexKey keeps a blob's index apart from an artefact with the same content.
func indexKey(hash string) string { return codec.Hash([]byte("index of " + hash)) }

// storedIndex returns the index of the blob with a hash, or nil if there is none.
func (s *Store) storedIndex(ctx context.Context, hash string) (*blobIndex, error) {
	index, err := Load[blobIndex](ctx, s, indexKey(hash))
	if status.CodeOf(err) == status.DataLoss || err == nil && len(index.Sequences) != len(index.Ends) {
		return nil, nil
	}
	return index, err
}

// ReadRange implements graph.Blobs.
func (s *Store) ReadRange(ctx context.Context, source graph.Range, into []byte) error {
	defer s.collectAfter(len(into))
	if index, found := s.blobs.get(source.Blob); found {
		// If the chunks are gone, the file may have been uploaded again since.
		if err := s.chunks.read(ctx, index, source.Offset, into); status.CodeOf(err) != status.DataLoss {
			return err
		}
	}
	index, err := s.storedIndex(ctx, source.Blob)
	if err != nil {
		return err
	}
	if index == nil {
		return errFileGone
	}
	s.blobs.put(source.Blob, index)
	return s.chunks.read(ctx, index, source.Offset, into)
}

// collectAfter runs the garbage collector after every so many bytes read from disk. An embedded server frees the
// blocks that it has loaded only in a collection, and left to itself the collector lets the heap double around them.
func (s *Store) collectAfter(bytes int) {
	if s.chunks.stream.CachedInfo().Config.Storage != jetstream.FileStorage {
		return
	}
	if total := s.bytesRead.Add(int64(bytes)); total/collectEvery != (total-int64(bytes))/collectEvery {
		runtime.GC()
	}
}

var errFileGone = status.Errorf(status.DataLoss, "a file of the model is no longer in the store").WithHint("load the model again")

// chunkReader fetches single chunks of uploaded objects.
type chunkReader struct {
	stream jetstream.Stream
	recent recent[chunkID, []byte]
}

type chunkID struct {
	object   string
	sequence uint64
}

// read fills into from an offset of an indexed object.
func (r *chunkReader) read(ctx context.Context, index *blobIndex, offset int64, into []byte) error {
	end := offset + int64(len(into))
	if offset < 0 || end < offset || end > index.size() {
		return status.Invalidf("bytes %d to %d lie outside a file of %d bytes", offset, end, index.size())
	}
	if len(into) == 0 {
		return nil
	}
	copyChunk := func(ctx context.Context, i int) error {
		chunk, err := r.chunk(ctx, index, i)
		if err == nil {
			start := index.start(i)
			copy(into[max(start-offset, 0):], chunk[max(offset-start, 0):])
		}
		return err
	}
	first, _ := slices.BinarySearch(index.Ends, offset+1)
	last, _ := slices.BinarySearch(index.Ends, end)
	if first == last {
		return copyChunk(ctx, first)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readWindow)
	for i := first; i <= last; i++ {
		group.Go(func() error { return copyChunk(ctx, i) })
	}
	return group.Wait()
}

func (r *chunkReader) chunk(ctx context.Context, index *blobIndex, i int) ([]byte, error) {
	if chunk, found := r.recent.get(chunkID{index.Object, index.Sequences[i]}); found {
		return chunk, nil
	}
	message, err := r.next(ctx, index.Object, index.Sequences[i])
	if err != nil {
		return nil, err
	}
	if message.Sequence != index.Sequences[i] || int64(len(message.Data)) != index.Ends[i]-index.start(i) {
		return nil, errFileGone
	}
	return message.Data, nil
}

// next fetches the first chunk of an object at or after a place in the stream.
func (r *chunkReader) next(ctx context.Context, object string, sequence uint64) (message *jetstream.RawStreamMsg, err error) {
	err = bus.Do(ctx, func(ctx context.Context) error {
		message, err = r.stream.GetMsg(ctx, sequence, jetstream.WithGetMsgSubject(chunkSubject(object)))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return errFileGone
		}
		return err
	})
	if err == nil {
		r.recent.put(chunkID{object, message.Sequence}, message.Data)
	}
	return message, err
}
