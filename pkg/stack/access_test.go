package stack_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/trestle-ml/trestle/internal/testing/bustest"
	"github.com/trestle-ml/trestle/internal/transport/wire"
	"github.com/trestle-ml/trestle/pkg/build"
	"github.com/trestle-ml/trestle/pkg/build/tf"
	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/stack"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func TestNoOpenServerBeyondLoopback(t *testing.T) {
	t.Parallel()
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		_, err := stack.Start(bustest.Context(t), stack.Config{Listen: address})
		bustest.WantError(t, err, status.InvalidArgument, "without authentication", "--allow-anonymous")
	}
}

func setPasswords(t *testing.T) {
	t.Setenv("TRESTLE_SERVICE_PASSWORD", "for-service")
	t.Setenv("TRESTLE_CLIENT_PASSWORD", "for-client")
	t.Setenv("TRESTLE_CALLER_PASSWORD", "for-caller")
}

// fenced starts a deployment with the permissions that we ship.
func fenced(t *testing.T) *stack.Stack {
	setPasswords(t)
	config := `max_payload: 1MB` + "\n" + string(bustest.Must(os.ReadFile("../../deploy/permissions.conf"))(t))
	path := filepath.Join(t.TempDir(), "nats.conf")
	bustest.Check(t, os.WriteFile(path, []byte(config), 0o600))
	return start(t, stack.Config{Listen: "127.0.0.1:0", NATS: []nats.Option{as("service")}, Access: stack.Access{ConfigFile: path}})
}

func as(user string) nats.Option { return nats.UserInfo(user, "for-"+user) }

func connectAs(t *testing.T, s *stack.Stack, user string) *client.Client {
	c := bustest.Must(client.Connect(bustest.Context(t), s.URL(), as(user)))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestFencedClientsSubmitAndCall(t *testing.T) {
	s := fenced(t)
	c := connectAs(t, s, "client")
	load(t, c, "m", bustest.Scale(1, -1))
	if models := bustest.Must(c.Models(bustest.Context(t)))(t); len(models) != 1 {
		t.Errorf("got models %v, want one", models)
	}
	bustest.Must(c.Status(bustest.Context(t)))(t)
	large := make([]float32, 400_000) // it travels in parts, both ways
	for _, user := range []*client.Client{c, connectAs(t, s, "caller")} {
		wantY(t, user, "m", feed[float32](3), 3)
		wantY(t, user, "m", feed(large...), large...)
	}
	_, err := client.Connect(bustest.Context(t), s.URL())
	bustest.WantError(t, err, status.Unavailable, "Authorization Violation")
}

func TestFencedClientsReachNothingElse(t *testing.T) {
	s := fenced(t)
	load(t, s.Client(), "m", bustest.Offset(1000))
	for user, other := range map[string]string{"client": "caller", "caller": "client"} {
		refusals := make(chan error, 1)
		conn := bustest.Must(nats.Connect(s.URL(), as(user), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err })))(t)
		defer conn.Close()
		wantRefusal := func(subject string) {
			select {
			case err := <-refusals:
				if !errors.Is(err, nats.ErrPermissionViolation) {
					t.Errorf("%s using %s: %v", user, subject, err)
				}
			case <-time.After(10 * time.Second):
				t.Errorf("%s may use %s", user, subject)
			}
		}
		for _, subject := range []string{
			"trestle.host_compute.lowerer.job.host_compute_channel_0_args", "trestle.host_compute_queue.executor.job.host_compute_channel_0_args",
			"trestle.owner.id.m", "trestle.register", "trestle.rollback.m", "trestle.catalogue.m", "trestle.store.artefact.key", "trestle.store.cache.key",
			"$KV.trestle-catalogue.m", "$JS.API.STREAM.PURGE.OBJ_trestle-uploads", "$JS.API.STREAM.DELETE.TRESTLE_ARTEFACTS",
			"$JS.API.STREAM.MSG.DELETE.TRESTLE_ARTEFACTS", "$JS.API.CONSUMER.CREATE.TRESTLE_INTAKE", "$JS.API.DIRECT.GET.OBJ_trestle-uploads",
			"_TRESTLE_CLIENT." + other + ".inbox", "trestle.parts." + other + ".token",
			"$O.trestle-uploads.C.x", "$JS.API.STREAM.INFO.TRESTLE_WORK", "trestle.relay.$KV.trestle-catalogue.m",
		} {
			bustest.Check(t, conn.Publish(subject, nil))
			wantRefusal(subject)
		}
		for _, subject := range []string{
			">", "_INBOX.>", "_TRESTLE_CLIENT.>", "_TRESTLE_CLIENT." + other + ".>", "trestle.run.>", "trestle.intake",
			"trestle.parts.*", "trestle.parts.*.*", "trestle.host_compute.>",
		} {
			bustest.Must(conn.SubscribeSync(subject))(t)
			wantRefusal(subject)
		}
	}
}

// plainAs connects as a user with a NATS client that knows nothing of Trestle.
func plainAs(t *testing.T, s *stack.Stack, user string) *nats.Conn {
	conn := bustest.Must(nats.Connect(s.URL(), as(user), nats.CustomInboxPrefix("_TRESTLE_CLIENT."+user), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})))(t)
	t.Cleanup(conn.Close)
	return conn
}

func TestACallerCallsOnlySignatures(t *testing.T) {
	s := fenced(t)
	load(t, s.Client(), "m", bustest.Scale(2, -1))
	caller, trusted, x := connectAs(t, s, "caller"), connectAs(t, s, "client"), feed[float32](3).Inputs
	wantY(t, caller, "m", client.Call{Inputs: x, Signature: "serving_default", Fetches: []string{"y"}}, 6)
	for _, call := range []client.Call{
		{Fetches: []string{"k"}},
		{Fetches: []string{"k"}, Signature: "serving_default"},
		{Inputs: x, Targets: []string{"y"}},
		{Inputs: x, Grad: []string{"y"}, Wrt: []string{"k"}},
		{Inputs: x, Profile: true},
		{Inputs: map[string]*tensor.Tensor{"x": x["x"], "k": tensor.Scalar[float32](1)}},
	} {
		_, err := caller.Call(bustest.Context(t), "m", call)
		bustest.WantError(t, err, status.FailedPrecondition, "only a signature")
		bustest.Must(trusted.Call(bustest.Context(t), "m", call))(t)
	}
	_, err := caller.Snapshot(bustest.Context(t), "m")
	bustest.WantError(t, err, status.FailedPrecondition, "only a signature")

	plain := plainAs(t, s, "caller")
	for _, subject := range []string{"trestle.graph.m", "trestle.explain.m", "trestle.intake", "trestle.release.m", "trestle.relay.$JS.API.STREAM.INFO.x"} {
		bustest.Check(t, errors.Join(plain.Publish(subject, nil), plain.Flush()))
		if err := plain.LastError(); err == nil || !strings.Contains(err.Error(), strings.Replace(subject, "graph", "run", 1)) {
			t.Errorf("a caller may use %s: %v", subject, err)
		}
	}
}

func TestAClientUnloadsOnlyItsTemporaryModels(t *testing.T) {
	s := fenced(t)
	c := connectAs(t, s, "client")
	load(t, c, "m", bustest.Offset(1<<20)) // in several chunks
	bustest.Must(c.Inspect(bustest.Context(t), client.Bytes(bustest.Offset(1<<20)), client.LoadOptions{}))(t)
	bustest.WantError(t, c.Unload(bustest.Context(t), "m"), status.FailedPrecondition, "not a temporary model")
	if models := bustest.Must(c.Models(bustest.Context(t)))(t); len(models) != 1 || models[0].Name != "m" {
		t.Errorf("got models %v, want only m", models)
	}
	load(t, c, "temporary-mine", bustest.Scale(2, -1))
	bustest.WantError(t, connectAs(t, s, "client").Unload(bustest.Context(t), "temporary-mine"), status.FailedPrecondition, "another client")
	wantY(t, c, "temporary-mine", feed[float32](3), 6)
	bustest.Check(t, c.Unload(bustest.Context(t), "temporary-mine"))
}

func TestAClientReadsNoOtherCallersInputsOrResults(t *testing.T) {
	s, ctx := fenced(t), bustest.Context(t)
	service, plain := plainAs(t, s, "service"), plainAs(t, s, "client")
	submission := &wire.Submission{Model: "m", Files: []wire.File{{Data: []byte(bustest.Counter)}}, Call: &wire.Call{Targets: []string{"reset"}}}
	bustest.Must(service.RequestWithContext(ctx, wire.Intake, bustest.Must(wire.Msgpack.Encode(submission))(t)))(t)
	bustest.Must(s.Client().Snapshot(ctx, "m"))(t)
	var record wire.Model
	bustest.Check(t, wire.Decode(bustest.Must(bustest.Must(bustest.Must(jetstream.New(service))(t).KeyValue(ctx, "trestle-catalogue"))(t).Get(ctx, "m"))(t).Value(), &record))
	version, answers := record.Current(), bustest.Must(plain.SubscribeSync(plain.NewInbox()))(t)

	const direct, get = "trestle.relay.$JS.API.DIRECT.GET.TRESTLE_ARTEFACTS.trestle.store.artefact.", "trestle.relay.$JS.API.STREAM.MSG.GET.TRESTLE_ARTEFACTS"
	for i, key := range []string{version.Snapshot.Key, version.Call, version.Result, "*", ">"} {
		bustest.Check(t, errors.Join(
			plain.PublishRequest(direct+key, answers.Subject, nil),
			plain.PublishRequest(get, answers.Subject, fmt.Appendf(nil, `{"last_by_subj": "trestle.store.artefact.%s"}`, key)),
			plain.PublishRequest(get, answers.Subject, fmt.Appendf(nil, `{"seq": %d}`, i+1))))
	}
	bustest.Must(connectAs(t, s, "client").Model(ctx, "m"))(t) // it reads the manifest
	if answer, err := answers.NextMsg(200 * time.Millisecond); err == nil {
		t.Errorf("a client read %.200q", answer.Data)
	}
	_, err := connectAs(t, s, "client").Export(ctx, "m", t.TempDir())
	bustest.WantError(t, err, status.FailedPrecondition, "snapshot")
}

func TestAModelIsReadInPlaceThroughItsClient(t *testing.T) {
	s, ctx := fenced(t), bustest.Context(t)
	c, path := connectAs(t, s, "client"), filepath.Join(t.TempDir(), "graph.pb")
	g := build.New()
	weights := make([]float32, 400_000)
	for i := range weights {
		weights[i] = float32(i)
	}
	tf.AddV2(g, g.Placeholder("x", tensor.Float32, build.Shape{-1}), g.Const(tensor.Vector(weights...)), build.Name("y"))
	graphDef := bustest.Must(g.GraphDef())(t)
	bustest.Check(t, os.WriteFile(path, graphDef, 0o600))
	for _, name := range []string{"temporary-called", "temporary-overwritten", "temporary-left"} {
		bustest.Must(c.Load(ctx, name, client.Path(path), client.LoadOptions{ReadInPlace: true}))(t)
	}
	wantY(t, c, "temporary-called", feed[float32](0), weights...)
	uploads := bustest.Must(bustest.Must(jetstream.New(plainAs(t, s, "service")))(t).Stream(ctx, "OBJ_trestle-uploads"))(t)
	if stored := uploads.CachedInfo().State.Bytes; stored > 0 {
		t.Errorf("%d bytes were uploaded", stored)
	}
	bustest.Check(t, os.WriteFile(path, make([]byte, len(graphDef)), 0o600))
	_, err := c.Call(ctx, "temporary-overwritten", feed[float32](0))
	bustest.WantError(t, err, status.DataLoss, path, "written to")
	bustest.Check(t, c.Close())
	_, err = s.Client().Call(ctx, "temporary-left", feed[float32](0))
	bustest.WantError(t, err, status.DataLoss, "does not answer")
}

func TestATemporaryModelGoesWithItsClient(t *testing.T) {
	t.Parallel()
	s := start(t, stack.Config{Listen: "127.0.0.1:0", CollectAfter: 20 * time.Millisecond})
	leaving := bustest.Must(client.Connect(bustest.Context(t), s.URL()))(t)
	load(t, leaving, "lasting", bustest.Scale(2, -1))
	for name, c := range map[string]*client.Client{"held": s.Client(), "lasting": leaving, "orphan": leaving} {
		bustest.Must(c.Load(bustest.Context(t), name, client.Bytes(bustest.Scale(2, -1)), client.LoadOptions{Temporary: true}))(t)
	}
	bustest.Check(t, leaving.Close())
	bustest.Eventually(t, "the orphan to go", func() bool {
		_, err := s.Client().Model(bustest.Context(t), "orphan")
		return status.CodeOf(err) == status.NotFound
	})
	wantY(t, s.Client(), "held", feed[float32](3), 6)
	wantY(t, s.Client(), "lasting", feed[float32](3), 6)
}

func TestNoFencedUserOverwritesTheStore(t *testing.T) {
	s := fenced(t)
	ctx, service := bustest.Context(t), bustest.Must(jetstream.New(plainAs(t, s, "service")))(t)
	load(t, s.Client(), "m", bustest.Scale(1, -1))
	load(t, connectAs(t, s, "client"), "weighted", bustest.Offset(1<<10))
	awaitQueues(t, s.Client())
	state := func(name string) jetstream.StreamState {
		return bustest.Must(bustest.Must(service.Stream(ctx, name))(t).Info(ctx, jetstream.WithSubjectFilter(">")))(t).State
	}
	records, uploads := state("KV_trestle-catalogue"), state("OBJ_trestle-uploads")

	const record = "$KV.trestle-catalogue.m"
	conn, rollup := plainAs(t, s, "client"), nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupAll}}
	for _, subject := range []string{
		"trestle.run.absent", "trestle.intake", "trestle.release.x", "$SRV.PING",
		"$JS.API.STREAM.INFO.TRESTLE_WORK", "$JS.API.DIRECT.GET.KV_trestle-catalogue.$KV.trestle-catalogue.weighted", "$O.trestle-uploads.C.x",
	} {
		bustest.Check(t, errors.Join(conn.PublishRequest(subject, record, nil), conn.PublishRequest("trestle.relay."+subject, record, nil)))
	}
	bustest.Must(conn.RequestMsgWithContext(ctx, &nats.Msg{Subject: "trestle.relay.$O.trestle-uploads.C.x", Header: rollup}))(t)
	for subject := range uploads.Subjects {
		if name, found := strings.CutPrefix(subject, "$O.trestle-uploads.M."); found {
			id := string(bustest.Must(base64.URLEncoding.DecodeString(name))(t))
			bustest.Must(conn.RequestWithContext(ctx, "trestle.relay."+subject, fmt.Appendf(nil, `{"nuid": %q}`, id)))(t)
			// A description under another name would have the importer erase these chunks as a second copy.
			bustest.Check(t, conn.PublishRequest("trestle.relay.$O.trestle-uploads.M.other", conn.NewInbox(), fmt.Appendf(nil, `{"nuid": %q}`, id)))
		}
	}
	if listed := bustest.Must(conn.RequestWithContext(ctx, "trestle.relay.$JS.API.STREAM.INFO.OBJ_trestle-uploads", []byte(`{"subjects_filter": ">"}`)))(t); bytes.Contains(listed.Data, []byte(".C.x")) {
		t.Error("a client can list the uploads")
	}

	// A large answer is fetched in parts, and holds what the caller chose.
	caller := plainAs(t, s, "caller")
	offer := bustest.Must(caller.RequestWithContext(ctx, "trestle.run.m", []byte(`{"inputs": {"x": [`+strings.Repeat("1e-3,", 200_000)+`1]}}`)))(t)
	parts := "trestle.parts." + offer.Header.Get("Trestle-Parts")
	bustest.Check(t, caller.PublishRequest(parts, record, []byte("0")))
	for offset, size := 0, bustest.Must(strconv.Atoi(offer.Header.Get("Trestle-Size")))(t); offset < size; {
		offset += len(bustest.Must(caller.RequestWithContext(ctx, parts, fmt.Append(nil, offset)))(t).Data)
	}

	bustest.Check(t, s.Drain(ctx))
	if last := bustest.Must(bustest.Must(service.Stream(ctx, "KV_trestle-catalogue"))(t).GetLastMsgForSubject(ctx, record))(t); last.Sequence > records.LastSeq {
		t.Errorf("the record is now %.100q", last.Data)
	}
	if now := state("OBJ_trestle-uploads"); now.Msgs != uploads.Msgs+1 {
		t.Errorf("the uploads went from %v to %v, and only one chunk was added", uploads.Subjects, now.Subjects)
	}
}

func TestAppendOnlyUploadsRefuseRollups(t *testing.T) {
	t.Parallel()
	server := bustest.NewServer(t)
	start(t, stack.Config{Server: server.URL, AppendOnlyUploads: true})
	rollup := &nats.Msg{Subject: "$O.trestle-uploads.C.x", Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupAll}}}
	if _, err := bustest.Must(jetstream.New(server.Plain()))(t).PublishMsg(bustest.Context(t), rollup); err == nil {
		t.Error("the uploads were rolled up")
	}
}

func TestTheShippedPermissionsHoldOnACluster(t *testing.T) {
	setPasswords(t)
	servers := bustest.NewCluster(t, string(bustest.Must(os.ReadFile("../../deploy/permissions.conf"))(t)))
	for _, server := range servers[:2] {
		start(t, stack.Config{Server: server.URL, Replicas: 3, NATS: []nats.Option{as("service")}})
	}
	connect := func(user string) *client.Client {
		c := bustest.Must(client.Connect(bustest.Context(t), servers[2].URL, as(user)))(t)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	trusted, caller, fetch := connect("client"), connect("caller"), client.Call{Fetches: []string{"w"}}
	load(t, trusted, "m", bustest.Offset(1<<19))
	bustest.Must(caller.Call(bustest.Context(t), "m", feed[float32](1)))(t)
	bustest.Must(trusted.Call(bustest.Context(t), "m", fetch))(t)
	_, err := caller.Call(bustest.Context(t), "m", fetch)
	bustest.WantError(t, err, status.FailedPrecondition, "only a signature")
}

func TestTheShippedServersAreConfigured(t *testing.T) {
	folder := t.TempDir() // the config map puts both files in one
	for _, path := range []string{"../../deploy/permissions.conf", "../../deploy/kubernetes/cluster.conf"} {
		bustest.Check(t, os.WriteFile(filepath.Join(folder, filepath.Base(path)), bustest.Must(os.ReadFile(path))(t), 0o600))
	}
	setPasswords(t)
	t.Setenv("POD_NAME", "nats-0")
	t.Setenv("ROUTES", `["nats://route:p@nats-0.nats-peers:6222", "nats://route:p@nats-1.nats-peers:6222"]`)
	if options := bustest.Must(server.ProcessConfigFile(filepath.Join(folder, "cluster.conf")))(t); len(options.Routes) != 2 || len(options.Users) != 3 {
		t.Errorf("got %d routes and %d users", len(options.Routes), len(options.Users))
	}
	for _, path := range []string{filepath.Join(folder, "cluster.conf"), "../../deploy/nats.conf"} {
		if o := bustest.Must(server.ProcessConfigFile(path))(t); o.PingInterval != 5*time.Second || o.JetStreamMaxStore <= 0 || !o.SyncAlways {
			t.Errorf("%s pings every %v, stores %d bytes and syncs: %v", path, o.PingInterval, o.JetStreamMaxStore, o.SyncAlways)
		}
	}
}
