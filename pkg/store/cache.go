package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"runtime/debug"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/trestle-ml/trestle/internal/codec"
	"github.com/trestle-ml/trestle/pkg/bus"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/wire"
)

// build identifies the code of this process, so that no release trusts what another compiled. The linker
// writes a hash of all of an executable's contents near its start, so the start stands for the whole.
var build = sync.OnceValue(func() string {
	const start = 64 << 10
	hash := sha256.New()
	if info, ok := debug.ReadBuildInfo(); ok {
		hash.Write([]byte(info.String()))
	}
	if path, err := os.Executable(); err == nil {
		if file, err := os.Open(path); err == nil {
			defer file.Close()
			_, _ = io.CopyN(hash, file, start) // the versions above have to do for an executable that cannot be read
		}
	}
	return hex.EncodeToString(hash.Sum(nil))
})

// cacheKey returns the key of what this build makes of a request.
func cacheKey(request wire.Message) (string, error) {
	encoded, err := wire.Msgpack.Encode(request)
	if err != nil {
		return "", err
	}
	return codec.Hash(append(encoded, build()...)), nil
}

// Cached returns what was made of a request, or nil if it never was, or has been evicted or damaged.
func (s *Store) Cached(ctx context.Context, request wire.Message) ([]byte, error) {
	key, err := cacheKey(request)
	if err != nil {
		return nil, err
	}
	return s.cached(ctx, key)
}

func (s *Store) cached(ctx context.Context, key string) ([]byte, error) {
	value, err := s.cache.get(ctx, key)
	if status.CodeOf(err) == status.DataLoss {
		return nil, nil
	}
	return value, err
}

// Once returns what is cached for a request, and calls produce if there is nothing. Of the replicas that
// have the same request at the same time, one produces it and the others wait.
func (s *Store) Once(ctx context.Context, request wire.Message, produce func() ([]byte, error)) (value []byte, err error) {
	key, err := cacheKey(request)
	if err != nil {
		return nil, err
	}
	var release func()
	err = bus.Retry(ctx, 0, func() (err error) {
		if value, err = s.cached(ctx, key); value == nil && err == nil {
			release, err = s.lease(ctx, key)
		}
		return err
	})
	if release == nil {
		return value, err
	}
	defer release()
	// Another replica may have finished between the look and the lease.
	if value, err = s.cached(ctx, key); value != nil || err != nil {
		return value, err
	}
	if value, err = produce(); err != nil {
		return nil, err
	}
	if err := s.cache.put(ctx, key, codec.Hash(value), value, false); err != nil {
		s.conn.Logger.Warn("could not cache a result", "error", err)
	}
	return value, nil
}

// lease claims a key until release is called or this process stops. It is Busy if another holds the key.
// A lease that lapses costs only a second compilation, so failures to renew or release it are ignored.
func (s *Store) lease(ctx context.Context, key string) (release func(), err error) {
	var revision uint64
	err = bus.Try(ctx, func(ctx context.Context) error {
		if revision, err = s.leases.Create(ctx, key, nil); isConflict(err) {
			return status.Errorf(status.Busy, "another replica is compiling the same thing")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	stop := bus.Every(leaseTime/4, func() {
		if renewed, err := s.leases.Update(s.conn.Context(), key, nil, revision); err == nil {
			revision = renewed
		}
	})
	return func() {
		stop()
		_ = s.leases.Delete(s.conn.Context(), key, jetstream.LastRevision(revision))
	}, nil
}
