package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"math"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/trestle-ml/trestle/internal/codec"
	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/wire"
)

// Object is an uploaded file on its way to becoming a blob. Its hash is only its uploader's claim until Verify
// has checked it. Chunks are hashed and indexed as reading first reaches them, so that the check costs no second pass.
type Object struct {
	Hash string
	Size int64

	store *Store
	name  string
	// ctx is that of the import, since ReadAt takes none.
	ctx context.Context

	mu    sync.Mutex
	index blobIndex
	// digest is nil if the store has a verified copy, which is then read instead.
	digest hash.Hash
	// replaces is set if the store has an index for this hash whose chunks are gone.
	replaces bool
}

// OpenObject finds an object in the uploads bucket.
func (s *Store) OpenObject(ctx context.Context, name string) (*Object, error) {
	info, claimed, err := s.objectInfo(ctx, name)
	if err != nil {
		return nil, err
	}
	o := &Object{Hash: claimed, Size: int64(info.Size), store: s, name: name, ctx: ctx}
	known, err := s.storedIndex(ctx, claimed)
	if err != nil {
		return nil, err
	}
	if known != nil && len(known.Sequences) > 0 {
		_, err := s.chunks.next(ctx, known.Object, known.Sequences[len(known.Sequences)-1])
		if err == nil {
			o.index, o.Size = *known, known.size()
			return o, nil
		}
		if o.replaces = errors.Is(err, errFileGone); !o.replaces {
			return nil, err
		}
	}
	o.index.Object, o.digest = info.NUID, sha256.New()
	return o, nil
}

func (s *Store) objectInfo(ctx context.Context, name string) (info *jetstream.ObjectInfo, hash string, err error) {
	if err := wire.CheckName(name); err != nil {
		return nil, "", status.Invalidf("%q cannot be the name of an uploaded object", name)
	}
	err = bus.Do(ctx, func(ctx context.Context) error {
		if info, err = s.uploads.GetInfo(ctx, name); errors.Is(err, jetstream.ErrObjectNotFound) {
			return status.Errorf(status.NotFound, "the bucket %s has no object %q", uploadsBucket, name)
		}
		return err
	})
	if err != nil {
		return nil, "", err
	}
	digest, err := jetstream.DecodeObjectDigest(info.Digest)
	if err != nil || len(digest) != sha256.Size || !wire.IsToken(info.NUID) || info.Size > math.MaxInt64 {
		return nil, "", status.Invalidf("the object %q is not a file with a SHA-256 digest", name)
	}
	return info, hex.EncodeToString(digest), nil
}

// ReadAt implements io.ReaderAt.
func (o *Object) ReadAt(into []byte, offset int64) (n int, err error) {
	if offset < 0 || offset > o.Size {
		return 0, io.EOF
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	wanted := into[:min(int64(len(into)), o.Size-offset)]
	for n < len(wanted) {
		position := offset + int64(n)
		if err := o.indexUpTo(position + 1); err != nil {
			return n, err
		}
		indexed := wanted[n:min(int64(len(wanted)), o.index.size()-offset)]
		if err := o.store.chunks.read(o.ctx, &o.index, position, indexed); err != nil {
			return n, err
		}
		n += len(indexed)
	}
	if n < len(into) {
		return n, io.EOF
	}
	return n, nil
}

func (o *Object) indexUpTo(end int64) error {
	for index := &o.index; index.size() < end; {
		from := uint64(1)
		if count := len(index.Sequences); count > 0 {
			from = index.Sequences[count-1] + 1
		}
		chunk, err := o.store.chunks.next(o.ctx, index.Object, from)
		if errors.Is(err, errFileGone) {
			return status.Invalidf("the uploaded object %q ends after %d of its %d bytes", o.name, index.size(), o.Size)
		}
		if err != nil {
			return err
		}
		o.digest.Write(chunk.Data)
		index.Sequences, index.Ends = append(index.Sequences, chunk.Sequence), append(index.Ends, index.size()+int64(len(chunk.Data)))
	}
	return nil
}

// Verify reads what has not been read yet, and checks the object against its hash.
func (o *Object) Verify() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.digest == nil {
		return nil
	}
	if err := o.indexUpTo(o.Size); err != nil {
		return err
	}
	if hex.EncodeToString(o.digest.Sum(nil)) != o.Hash {
		return status.Invalidf("the uploaded object %q does not match its digest", o.name).WithHint("upload it again")
	}
	return nil
}

// Commit verifies the object and makes it the blob that its hash names, unless another upload of the same content is.
func (o *Object) Commit(ctx context.Context) error {
	if err := o.Verify(); err != nil || o.digest == nil {
		return err
	}
	encoded, err := codec.Marshal(&o.index)
	if err != nil {
		return err
	}
	return o.store.artefacts.put(ctx, indexKey(o.Hash), codec.Hash(encoded), encoded, !o.replaces)
}
