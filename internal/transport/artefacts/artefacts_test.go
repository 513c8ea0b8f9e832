package artefacts_test

import (
	"bytes"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/trestle-ml/trestle/internal/base/codec"
	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/internal/testing/storetest"
	"github.com/trestle-ml/trestle/internal/transport/store"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/status"
)

func TestArtefactsComeBackWholeOrNotAtAll(t *testing.T) {
	ctx, a, b := storetest.Replicas(t, store.Config{}, nil)
	for _, size := range []int{0, 1, a.Conn.PartSize(), 3<<20 + 1} {
		key := bustest.Must(a.Artefacts.Put(ctx, storetest.Noise(size)))(t)
		if got := bustest.Must(b.Artefacts.Get(ctx, key))(t); !bytes.Equal(got, storetest.Noise(size)) || key != codec.Hash(got) {
			t.Errorf("stored %d bytes, got %d under %s", size, len(got), key)
		}
	}
	bustest.Check(t, a.Artefacts.Table.Put(ctx, "damaged", codec.Hash(nil), []byte("other")))
	_, err := b.Artefacts.Get(ctx, "damaged")
	bustest.WantError(t, err, status.DataLoss, "damaged")
	bustest.Must(a.Conn.JetStream.PublishMsg(ctx, &nats.Msg{Subject: "trestle.store.artefact.later", Header: nats.Header{"Trestle-Format": {"2"}}}))(t)
	_, err = b.Artefacts.Get(ctx, "later")
	bustest.WantError(t, err, status.Unsupported, "version 2")
}

func TestReplicasCompileOnceIntoABoundedCache(t *testing.T) {
	ctx, a, b := storetest.Replicas(t, store.Config{CacheBytes: 1 << 20}, nil)
	var compilations atomic.Int32
	compile := func(s storetest.Replica, n int) error {
		_, err := s.Cache.Once(ctx, &wire.LowerRequest{Fragment: strconv.Itoa(n)}, func() ([]byte, error) {
			compilations.Add(1)
			return storetest.Noise(100_000), nil
		})
		return err
	}
	var group errgroup.Group
	for _, s := range []storetest.Replica{a, b, a, b, a, b} {
		group.Go(func() error { return compile(s, 0) })
	}
	if err := group.Wait(); err != nil || compilations.Load() != 1 {
		t.Fatalf("got %d compilations and %v", compilations.Load(), err)
	}
	for n := range 20 {
		bustest.Check(t, compile(a, n))
	}
	bustest.Check(t, compile(b, 19))
	bustest.Check(t, compile(b, 0))
	if compilations.Load() != 21 {
		t.Errorf("got %d compilations, want 20 and one more for the evicted program", compilations.Load())
	}
}

func TestProgramsAreStoredCompressed(t *testing.T) {
	ctx, a, b := storetest.Replicas(t, store.Config{}, nil)
	request, program := &wire.LowerRequest{Fragment: "f"}, bytes.Repeat([]byte("layer"), 20_000)
	bustest.Must(a.Cache.Once(ctx, request, func() ([]byte, error) { return program, nil }))(t)
	got, held := bustest.Must(b.Cache.Get(ctx, request))(t), bustest.Must(a.Cache.Table.State(ctx))(t).Bytes
	if !bytes.Equal(got, program) || held > 10_000 {
		t.Errorf("got %d bytes back of %d, which take %d", len(got), len(program), held)
	}
}

func TestAProgramThatWouldOutgrowTheCacheIsNotDecompressed(t *testing.T) {
	ctx, a, b := storetest.Replicas(t, store.Config{CacheBytes: 1 << 20}, nil)
	request := &wire.LowerRequest{Fragment: "f"}
	bustest.Must(a.Cache.Once(ctx, request, func() ([]byte, error) { return make([]byte, 2<<20), nil }))(t)
	if got := bustest.Must(b.Cache.Get(ctx, request))(t); got != nil {
		t.Errorf("got %d bytes", len(got))
	}
}
