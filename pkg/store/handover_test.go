package store

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	"github.com/trestle-ml/trestle/internal/bustest"
	"github.com/trestle-ml/trestle/internal/codec"
	"github.com/trestle-ml/trestle/pkg/graph"
)

func TestHandoverAgreesWithTheServer(t *testing.T) {
	for name, held := range map[string]int64{"room": 0, "full part way": handoverBytes - 1<<20} {
		t.Run(name, func(t *testing.T) {
			ctx, near, far := replicas(t, Config{Memory: true})
			handover, data := new(Handover), noise(5*near.conn.PartSize()+7)
			handover.bytes.Store(held)
			near.chunks.handover = handover
			if _, err := near.Upload(ctx, io.MultiReader(bytes.NewReader(data), iotest.ErrReader(io.ErrClosedPipe))); err == nil {
				t.Fatal("a file that could not be read was uploaded")
			}
			object := bustest.Must(near.OpenObject(ctx, bustest.Must(near.Upload(ctx, bytes.NewReader(data)))(t)))(t)
			if object.sentFromHere != (held == 0) {
				t.Errorf("with %d bytes held already, sentFromHere is %v", held, object.sentFromHere)
			}
			bustest.Check(t, object.Commit(ctx))
			read := func(who string, s *Store) {
				got := make([]byte, len(data)-3)
				bustest.Check(t, s.ReadRange(ctx, graph.Range{Blob: codec.Hash(data), Offset: 3, Size: int64(len(got))}, got))
				if !bytes.Equal(got, data[3:]) {
					t.Errorf("%s read other bytes than were sent", who)
				}
			}
			read("the sender", near)
			read("another process", far)
			handover.Close()
			read("the sender, with its copy gone,", near)
			if left := handover.bytes.Load() - held; left != 0 {
				t.Errorf("%d bytes were never freed", left)
			}
		})
	}
}
