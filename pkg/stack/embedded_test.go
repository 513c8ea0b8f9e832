package stack

import (
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/status"
)

func TestTheEmbeddedServerIsReplacedAfterAFailedWrite(t *testing.T) {
	t.Parallel()
	ctx := bustest.Context(t)
	s := bustest.Must(Start(ctx, Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)}))(t)
	defer s.Close()
	load := func(name string) error {
		_, err := s.Client().Load(ctx, name, client.Bytes(bustest.Scale(2, 1)), client.LoadOptions{})
		return err
	}
	bustest.Check(t, load("before"))
	first, url := s.server.current.Load(), s.URL()
	first.Errorf("JetStream stream '%s' critical write error: %v", "any", "no space left on device")
	bustest.Eventually(t, "a new server", func() bool {
		return s.server.current.Load() != first && s.Ready(ctx) == nil && !status.CodeOf(load("after")).Retryable()
	})
	if models := bustest.Must(s.Client().Models(ctx))(t); len(models) != 2 || models[0].Error != nil || s.URL() != url {
		t.Errorf("the new server is at %s, not %s, or has lost some of %+v", s.URL(), url, models)
	}
}

// BenchmarkBareRoundTrip is the least that any call can take: a request and a reply through the embedded server, with no work on either side.
func BenchmarkBareRoundTrip(b *testing.B) {
	embedded := bustest.Must(embed(Config{Logger: slog.New(slog.DiscardHandler)}))(b)
	defer embedded.close()
	listen := func(subject string) (*nats.Conn, chan *nats.Msg) {
		conn, messages := bustest.Must(nats.Connect("", inProcess(embedded, nil)...))(b), make(chan *nats.Msg, 1)
		bustest.Must(conn.ChanSubscribe(subject, messages))(b)
		bustest.Check(b, conn.Flush())
		return conn, messages
	}
	caller, replies := listen("reply")
	defer caller.Close()
	service, requests := listen("request")
	defer close(requests)
	defer service.Close()
	go func() {
		for request := range requests {
			_ = request.Respond(request.Data) // it fails only once the connection is closed
		}
	}()
	for body := make([]byte, 100); b.Loop(); <-replies {
		if err := caller.PublishRequest("request", "reply", body); err != nil {
			b.Fatal(err)
		}
	}
}
