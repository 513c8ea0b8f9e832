// Package importer is the service that takes models in. It turns their files into a graph, and
// answers whoever waits for the load.
package importer

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/trestle-ml/trestle/internal/base/codec"
	"github.com/trestle-ml/trestle/internal/frontend"
	"github.com/trestle-ml/trestle/internal/ir/graph"
	"github.com/trestle-ml/trestle/internal/transport/bus"
	"github.com/trestle-ml/trestle/internal/transport/store"
	"github.com/trestle-ml/trestle/internal/transport/telemetry"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/status"
)

// waiterLimit is how many requests may be waiting for their loads.
const waiterLimit = 1024

// Limits bound what an import may cost.
type Limits struct {
	frontend.Limits
	// ModelBytes bounds a submission's files together.
	ModelBytes int64
}

type importer struct {
	limits Limits
	conn   *bus.Conn
	store  *store.Store
}

// Start runs the service until the connection is drained or closed.
//
// A request to the intake subject arrives twice: from the queue, which has lost its reply subject, and
// directly. All the work is done on the first copy. The second only waits for the outcome, and answers.
func Start(ctx context.Context, conn *bus.Conn, s *store.Store, limits Limits) error {
	im := &importer{conn: conn, store: s, limits: limits}
	if err := s.Blobs.SetLimit(ctx, limits.ModelBytes); err != nil { // the import checks it anyway
		conn.Logger.Warn("could not tell clients the limit on a model's size", "error", err)
	}
	return errors.Join(
		conn.Serve(bus.Endpoint{Name: "intake request", Subject: wire.Intake, Limit: waiterLimit, Raw: true, Handle: im.answer}),
		conn.Serve(bus.Endpoint{Name: "release", Subject: wire.ReleasePrefix + "*", Limit: releaseLimit, Handle: im.release}),
		conn.Consume(ctx, bus.Worker{Name: "model", Limit: runtime.GOMAXPROCS(0), Handle: im.load, Fail: im.fail}))
}

// submission is a message to the intake subject, in either of its forms.
type submission struct {
	wire.Submission
	// bare is set if the message was just a model's file.
	bare bool
	// digest is the same for both copies of a request.
	digest    string
	precision *graph.Precision
}

// parse returns a submission even with an error, so that the error can be answered in kind.
func parse(message *bus.Message) (*submission, error) {
	name, hash := message.Headers.Get(wire.ModelHeader), codec.Hash(message.Body)
	s := &submission{digest: codec.Hash([]byte(hash + name))}
	// Files of other frameworks can start as a msgpack map does, but are not one from end to end.
	if s.bare = wire.EncodingOf(message.Body) != wire.Msgpack || codec.Unmarshal(message.Body, &wire.Envelope{}) != nil; s.bare {
		s.Files = []wire.File{{Data: message.Body}}
	} else if err := wire.Decode(message.Body, &s.Submission); err != nil {
		return s, err
	} else if s.precision, err = graph.NewPrecision(s.Precision, s.KeepFloat32); err != nil {
		return s, err
	}
	if s.Model == "" {
		s.Model = name
	}
	if s.Model == "" {
		s.Model = "model-" + hash[:12]
	}
	switch {
	case message.Headers.Get(wire.PartsHeader) != "":
		return s, status.Invalidf("a submission must fit in one message").WithHint("upload the files as objects, and name them in it")
	case s.Job != "" && !wire.IsToken(s.Job):
		return s, status.Invalidf("a job takes up to 64 letters, digits, '-' and '_', got %q", s.Job)
	case s.Holder != "" && !bus.IsPresence(s.Holder):
		return s, status.Invalidf("a submission's holder must be an inbox")
	case s.SecretHash != "" && !wire.IsToken(s.SecretHash):
		return s, status.Invalidf("a submission's secret_hash must be a SHA-256 in hexadecimal")
	case len(s.Files) == 0:
		return s, status.Invalidf("the submission has no files")
	}
	return s, wire.CheckName(s.Model)
}

// queued parses a message from the queue, and gives it a job that is the same on each delivery.
func queued(message *bus.Message) (*submission, error) {
	s, err := parse(message)
	if !wire.IsToken(s.Job) {
		s.Job = codec.Hash(fmt.Append(nil, s.digest, message.Sequence, message.Stored.UnixNano()))[:26]
	}
	return s, err
}

func (s *submission) task() *wire.Task { return &wire.Task{Model: s.Model, Job: s.Job} }

// enter adds the submission's version to the catalogue, unless an earlier delivery did. It returns nil if that version has since been removed.
func (im *importer) enter(ctx context.Context, s *submission, message *bus.Message) (*wire.Version, error) {
	var queued bool
	var unknown error
	model, err := im.store.Catalogue.Update(ctx, s.Model, func(model *wire.Model) bool {
		if unknown = nil; model.Job(s.Job) != nil {
			return false
		}
		if queued, unknown = im.conn.IsQueued(ctx, message); !queued {
			return false
		}
		now := time.Now()
		model.Add(&wire.Version{
			Job: s.Job, State: wire.Importing, Submitted: now, Changed: now, TraceID: telemetry.TraceID(ctx), Digest: s.digest, Host: s.Host, Precision: s.precision,
			PerReplica: s.PerReplica, AnyShape: s.AnyShape, Holder: s.Holder, SecretHash: s.SecretHash, Standby: s.Standby,
			Queued: wire.QueuePlace{Sequence: message.Sequence, Stored: message.Stored},
		})
		return true
	})
	return model.Job(s.Job), errors.Join(err, unknown)
}

// load imports a submission and sends its graph to the clusterer.
func (im *importer) load(ctx context.Context, message *bus.Message) error {
	s, err := queued(message)
	if err != nil {
		return err
	}
	version, err := im.enter(ctx, s, message)
	if version == nil || err != nil {
		return err
	}
	if version.State == wire.Importing {
		if version, err = im.advance(ctx, s); err != nil {
			return err
		}
	}
	if version != nil && version.State == wire.Clustering {
		task := &wire.Task{Model: s.Model, Job: s.Job, Entered: version.Submitted.UnixNano()}
		if err := im.conn.Enqueue(ctx, wire.Clusterer, task); err != nil {
			return err
		}
	}
	im.tidy(ctx, s)
	return nil
}

// advance converts a submission and moves its version on. It returns the version as it then is, or nil if that has been removed.
func (im *importer) advance(ctx context.Context, s *submission) (*wire.Version, error) {
	keys, failure := im.convert(ctx, s)
	if failure == nil {
		return im.store.Catalogue.Advance(ctx, s.task(), wire.Importing, func(v *wire.Version) {
			v.State, v.Graph, v.Manifest, v.Call, v.Files = wire.Clustering, keys.graph, keys.manifest, keys.call, keys.files
		})
	}
	// If this replica was frozen, another may have imported the submission since, and removed its files.
	model, err := im.store.Catalogue.Model(ctx, s.Model)
	if version := model.Job(s.Job); err != nil || version == nil || version.State != wire.Importing {
		return version, err
	}
	return nil, failure
}

// fail records why a submission was dropped, if it has a name to record that under.
func (im *importer) fail(ctx context.Context, message *bus.Message, cause *status.Error) error {
	s, _ := queued(message) // its error may be the cause
	record := func() error {
		if _, err := im.enter(ctx, s, message); err != nil {
			return err
		}
		return im.store.Catalogue.Fail(ctx, s.task(), cause)
	}
	// The files go last, as another delivery would need them, unless they are what leaves no room for the record.
	err := record()
	if errors.Is(err, bus.ErrFull) {
		im.tidy(ctx, s)
		return record()
	}
	if err == nil {
		im.tidy(ctx, s)
	}
	return err
}

// tidy removes the uploads that no graph reads from: archives, and second copies of what the store already had.
func (im *importer) tidy(ctx context.Context, s *submission) {
	for _, file := range slices.Concat(s.Files, s.Libraries) {
		if file.Object != "" {
			im.store.Blobs.Discard(ctx, file.Object)
		}
	}
}
