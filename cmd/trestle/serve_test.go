//go:build unix

package main

import (
	"bufio"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// server is a process that runs "trestle serve" on ports of its own choosing.
type server struct {
	process     *exec.Cmd
	log         io.Reader
	url, health string
}

func serve(t *testing.T, args ...string) *server {
	t.Helper()
	return serveWith(t, nil, args...)
}

func serveWith(t *testing.T, variables []string, args ...string) *server {
	t.Helper()
	s := &server{process: command(t.Context(), append([]string{"serve", "--health=127.0.0.1:0"}, args...)...)}
	s.process.Env = append(s.process.Env, variables...)
	var err error
	if s.log, err = s.process.StderrPipe(); err == nil {
		err = s.process.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.process.Wait() }) // the end of the test's context has killed it
	for lines := bufio.NewScanner(s.log); lines.Scan(); {
		if _, address, found := strings.Cut(lines.Text(), " address="); found {
			s.health = address
		}
		if _, url, found := strings.Cut(lines.Text(), " url="); found && strings.Contains(lines.Text(), "msg=ready") {
			s.url = "--server=" + url
			return s
		}
		t.Log(lines.Text())
	}
	t.Fatal("the server stopped before it was ready")
	return nil
}

func (s *server) terminate(t *testing.T) {
	t.Helper()
	if err := s.process.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	log, _ := io.ReadAll(s.log) // only for the message below
	if err := s.process.Wait(); err != nil {
		t.Errorf("after SIGTERM: %v\n%s", err, log)
	}
}

func TestModelsOutliveARestart(t *testing.T) {
	args := []string{"--listen=127.0.0.1:0", "--data", t.TempDir()}
	s := serve(t, args...)
	trestle(t, 0, "health", s.health)
	trestle(t, 0, "load", colours, "--name=team/colours", s.url).says("team/colours version 1 is ready")
	trestle(t, 0, "load", file(t, "model", mixed), "--name=mixed", s.url).says("warning", "Novel")
	trestle(t, 0, "run", frozenColours, orange, s.url).prints("orange")
	s.terminate(t)

	s = serve(t, args...)
	listed := trestle(t, 0, "models", s.url).prints("team/colours 1 ready", "serving_default cannot run")
	if strings.Contains(listed.stdout, "temporary") {
		t.Errorf("running a path left a model behind:\n%s", listed.stdout)
	}
	trestle(t, 0, "run", "team/colours", orange, s.url).prints("orange")
	trestle(t, 1, "rollback", "team/colours", s.url).says("no ready version")
	trestle(t, 0, "load", colours, "--name=team/colours", s.url)
	trestle(t, 0, "rollback", "team/colours", s.url).says("version 1 is serving")
	trestle(t, 0, "models", "team/colours", s.url).prints("team/colours 2 ready (not serving)")
	trestle(t, 0, "run", "team/colours", "--version=2", orange, s.url).prints("orange")
	trestle(t, 1, "run", "team/colours", "--version=3", orange, s.url).says("no version 3")
	trestle(t, 0, "inspect", "mixed", s.url).prints("Novel")
	trestle(t, 2, "run", "mixed", "--host=Neg", s.url)
	trestle(t, 0, "unload", "mixed", s.url)
	trestle(t, 1, "run", "mixed", s.url).says("mixed")
	s.terminate(t)
}

func TestEachServiceInItsOwnProcess(t *testing.T) {
	first := serve(t, "importer", "--listen=127.0.0.1:0")
	var others []*server
	for _, args := range [][]string{{"clusterer"}, {"lowerer"}, {"executor", "--role=device"}, {"executor", "--role=host"}} {
		others = append(others, serve(t, append(args, first.url)...))
	}
	trestle(t, 0, "run", colours, orange, first.url).prints("orange")

	first.terminate(t)
	trestle(t, 4, "health", others[0].health).says("503")
	for _, s := range others {
		s.terminate(t)
	}
}

func TestLogsHoldNoSecrets(t *testing.T) {
	if got := withoutSecrets("nats://me:secret@a:4222, token@b"); got != "nats://a:4222,nats://b" {
		t.Errorf("got %s", got)
	}
}
