package artefacts

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/trestle-ml/trestle/internal/base/codec"
	"github.com/trestle-ml/trestle/internal/base/span"
	"github.com/trestle-ml/trestle/internal/runtime/ledger"
	"github.com/trestle-ml/trestle/internal/transport/bus"
	"github.com/trestle-ml/trestle/internal/transport/streams"
	"github.com/trestle-ml/trestle/internal/transport/telemetry"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/status"
)

const (
	cacheStream  = "TRESTLE_CACHE"
	cachePrefix  = "trestle.store.cache."
	leasesBucket = "trestle-leases"
	// leaseTime is how long the others wait for a replica that died while building something.
	leaseTime = 5 * time.Second
	// writeWait is how long a compilation waits for its lease or its result to be stored. A server whose disk is full leaves writes unanswered.
	writeWait = time.Second
)

// CacheStream describes where up to so many bytes of plans, programs and executables are kept.
func CacheStream(maxBytes int64) jetstream.StreamConfig {
	return streams.TableConfig(cacheStream, cachePrefix, "Plans and programs, which can be made again", maxBytes)
}

// LeasesBucket describes where replicas claim what they compile.
func LeasesBucket() jetstream.KeyValueConfig {
	return jetstream.KeyValueConfig{
		Bucket: leasesBucket, Description: "What is being compiled", Storage: jetstream.MemoryStorage, TTL: leaseTime, MaxBytes: 1 << 20,
	}
}

// Cache is one connection's way to the stored plans and programs. It is safe for concurrent use.
type Cache struct {
	Table  *streams.Table
	conn   *bus.Conn
	leases jetstream.KeyValue
	// maxBytes is the stream's limit, or negative if it has none.
	maxBytes int64
	// stalled is set from when a write takes longer than writeWait until one succeeds, and writing counts those under way.
	stalled atomic.Bool
	writing atomic.Int32
	// lookups times the cache, and builds what it did not hold.
	lookups, builds *telemetry.Timer
}

// OpenCache finds the cache's stream and its leases.
func OpenCache(ctx context.Context, conn *bus.Conn) (c *Cache, err error) {
	c = &Cache{
		conn:    conn,
		lookups: conn.Metrics.Timer("trestle.cache.duration", "Time to look for a stored plan, program or executable.", telemetry.Labels{"kind", "result"}),
		builds:  conn.Metrics.Timer("trestle.compile.duration", "Time to make a plan, a program or an executable.", telemetry.Labels{"kind"}),
	}
	if c.Table, err = streams.OpenTable(ctx, conn, cacheStream, cachePrefix); err == nil {
		c.maxBytes = c.Table.CachedInfo().Config.MaxBytes
		c.leases, err = streams.OpenBucket(ctx, conn, leasesBucket)
	}
	return c, err
}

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

// A cached value's key starts with its kind.
const (
	planKind       = "plan-"
	programKind    = "prog-"
	executableKind = "exec-"
)

// cacheKey returns the key of what this build makes of a request. It names the graph or fragment that the
// value is made from, which tells the collector how long to keep it.
func cacheKey(request wire.Message) (string, error) {
	var kind, source string
	switch request := request.(type) {
	case *wire.PlanRequest:
		kind, source = planKind, cmp.Or(request.Fragment, request.Graph)
	case *wire.LowerRequest:
		kind, source = programKind, request.Fragment
	}
	if !wire.IsToken(source) {
		return "", status.Invalidf("%q is not the key of a graph or a fragment", source)
	}
	encoded, err := wire.Msgpack.Encode(request)
	if err != nil {
		return "", err
	}
	return kind + streams.Stem(source) + "-" + codec.Hash(append(encoded, build()...))[:32], nil
}

// SourceOf returns the stem of the artefact that a cached value was made from.
func SourceOf(key string) string {
	_, rest, _ := strings.Cut(key, "-")
	source, _, _ := strings.Cut(rest, "-")
	return source
}

// PlanKeys lists the keys of the cached plans.
func (c *Cache) PlanKeys(ctx context.Context) ([]string, error) { return c.Table.Keys(ctx, planKind) }

// Forget drops what was made of a request, so that it is made again.
func (c *Cache) Forget(ctx context.Context, request wire.Message) error {
	key, err := cacheKey(request)
	if err != nil {
		return err
	}
	return c.Table.Delete(ctx, key)
}

// Get returns what was made of a request, or nil if it never was, or has been evicted or damaged.
func (c *Cache) Get(ctx context.Context, request wire.Message) ([]byte, error) {
	key, err := cacheKey(request)
	if err != nil {
		return nil, err
	}
	start, result, watch := time.Now(), "hit", span.Watch(ctx)
	value, err := c.lookUp(ctx, key)
	if watch.LapIfSlow("look in cache"); value == nil {
		result = "miss"
	}
	c.lookups.Record(start, telemetry.Labels{kindOf(request), result}, err)
	return value, err
}

// kindOf names what a request makes, for metrics.
func kindOf(request wire.Message) string {
	if _, isPlan := request.(*wire.PlanRequest); isPlan {
		return "plan"
	}
	return "program"
}

func (c *Cache) lookUp(ctx context.Context, key string) ([]byte, error) {
	value, err := c.Table.Get(ctx, key)
	if status.CodeOf(err) == status.DataLoss {
		return nil, nil
	}
	if err != nil || !isCompressed(key) {
		return value, err
	}
	// A few bytes can claim gigabytes, and not every reader has an account with the ledger.
	size, err := s2.DecodedLen(value)
	if err != nil || c.maxBytes > 0 && int64(size) > c.maxBytes {
		return nil, nil //nolint:nilerr // what is damaged is made again
	}
	if err := ledger.Reserve(ctx, ledger.Work, 2*size); err != nil { // for the value, and what it decodes to
		return nil, fmt.Errorf("reading a stored program: %w", err)
	}
	if value, err = s2.Decode(nil, value); err != nil {
		return nil, nil //nolint:nilerr // likewise
	}
	return value, nil
}

// isCompressed is true of programs, which shrink to a tenth and may be stored in memory. Only the build that wrote one reads it.
func isCompressed(key string) bool { return strings.HasPrefix(key, programKind) }

// Once returns what is cached for a request, and calls produce if there is nothing. Of the replicas that
// have the same request at the same time, one produces it and the others wait.
func (c *Cache) Once(ctx context.Context, request wire.Message, produce func() ([]byte, error)) (value []byte, err error) {
	key, err := cacheKey(request)
	if err != nil {
		return nil, err
	}
	var release func()
	var unread error
	watch := span.Watch(ctx)
	err = bus.Retry(ctx, 0, func() (err error) {
		if value, unread = c.lookUp(ctx, key); value == nil && unread == nil {
			release, err = c.lease(ctx, key)
		}
		return err
	})
	if watch.LapIfSlow("look in cache"); release == nil {
		return value, cmp.Or(err, unread)
	}
	defer func() {
		release()
		watch.LapIfSlow("store in cache")
	}()
	// Another replica may have finished between the look and the lease.
	if value, err = c.lookUp(ctx, key); value != nil || err != nil {
		return value, err
	}
	start := time.Now()
	value, err = produce()
	watch.Skip()
	if c.builds.Record(start, telemetry.Labels{kindOf(request)}, err); err != nil {
		return nil, err
	}
	c.put(key, value)
	return value, nil
}

// put stores a value, but leaves a slow write to finish by itself. While the store stalls, it makes one at a time and waits for none.
func (c *Cache) put(key string, value []byte) {
	stalled, stored := c.stalled.Load(), make(chan struct{})
	if stalled && c.writing.Load() > 0 {
		return
	}
	if isCompressed(key) {
		value = s2.Encode(nil, value)
	}
	c.writing.Add(1)
	go func() { // it ends with the connection
		defer close(stored)
		defer c.writing.Add(-1)
		if err := c.Table.Put(c.conn.Context(), key, codec.Hash(value), value); err == nil {
			c.stalled.Store(false)
		} else {
			c.conn.Logger.Warn("could not cache a result", "error", err)
		}
	}()
	if !stalled {
		select {
		case <-stored:
		case <-time.After(writeWait):
			c.stalled.Store(true)
		}
	}
}

// lease claims a key until release is called or this process stops. It is Busy if another holds the key.
// A lease that lapses costs only a second compilation, so failures to take, renew or release it are ignored.
func (c *Cache) lease(ctx context.Context, key string) (release func(), err error) {
	if c.stalled.Load() {
		return func() {}, nil
	}
	briefly := func() (context.Context, context.CancelFunc) { return context.WithTimeout(c.conn.Context(), writeWait) }
	brief, cancel := briefly()
	defer cancel()
	var revision uint64
	err = bus.Try(brief, func(ctx context.Context) error {
		if revision, err = c.leases.Create(ctx, key, nil); streams.IsConflict(err) {
			return status.Errorf(status.Busy, "another replica is compiling the same thing")
		}
		return err
	})
	if err != nil && status.CodeOf(err) != status.Busy && ctx.Err() == nil {
		return func() {}, nil // the bucket is in memory, and may be the last to come back after a restart
	}
	if err != nil {
		return nil, err
	}
	stop := bus.Every(leaseTime/4, func() {
		brief, cancel := briefly()
		defer cancel()
		if renewed, err := c.leases.Update(brief, key, nil, revision); err == nil {
			revision = renewed
		}
	})
	return func() {
		stop()
		brief, cancel := briefly()
		defer cancel()
		_ = c.leases.Delete(brief, key, jetstream.LastRevision(revision))
	}, nil
}
