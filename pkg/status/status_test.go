package status_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/trestle-ml/trestle/pkg/status"
)

func TestCodesDecideExitStatusAndRetries(t *testing.T) {
	for code, want := range map[status.Code]int{
		status.InvalidArgument: 1, status.NotFound: 1, status.FailedPrecondition: 1, status.ResourceExhausted: 1, status.Unsupported: 3,
		status.Unavailable: 4, status.Busy: 4, status.DeadlineExceeded: 4, status.DataLoss: 4, status.Internal: 4, "from_the_future": 4,
	} {
		if code.ExitStatus() != want || code.Retryable() != (code == status.Unavailable || code == status.Busy) {
			t.Errorf("%s exits with %d and has Retryable %v", code, code.ExitStatus(), code.Retryable())
		}
	}
}

func TestAnErrorKeepsItsInnermostPlace(t *testing.T) {
	plain := status.Invalidf("bad size")
	err := plain.At("a", "Add", "f").InStage("lowerer").At("call", "Call", "").InStage("executor").WithHint("try %d", 2)
	if want := `node "a" (Add) in function "f": bad size; try 2`; err.Error() != want || err.Stage != "lowerer" {
		t.Errorf("got %q in stage %q, want %q in the lowerer", err, err.Stage, want)
	}
	if plain.Error() != "bad size" {
		t.Errorf("the original became %q", plain)
	}
}

func TestFromKeepsContextCodeAndCause(t *testing.T) {
	inner := status.Errorf(status.DataLoss, "short blob: %w", io.EOF).At("w", "", "")
	err := status.From(fmt.Errorf("restore: %w", inner))
	if want := `node "w": restore: short blob: EOF`; err.Error() != want || err.Code != status.DataLoss || !errors.Is(err, io.EOF) {
		t.Errorf("got %s %q, want data_loss %q caused by EOF", err.Code, err, want)
	}
	for cause, want := range map[error]status.Code{
		nil: "", io.EOF: status.Internal, context.Canceled: status.Canceled, context.DeadlineExceeded: status.DeadlineExceeded,
	} {
		if got := status.CodeOf(cause); got != want {
			t.Errorf("%v has code %q, want %q", cause, got, want)
		}
	}
}

func TestContextErrorsMatchByCodeAlone(t *testing.T) {
	err := &status.Error{Code: status.DeadlineExceeded}
	if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		t.Error("a deadline from the bus does not match the context's")
	}
}

func TestRecoverReportsAPanic(t *testing.T) {
	err := func() (err error) {
		defer status.Recover(&err)
		panic("broken")
	}()
	if status.CodeOf(err) != status.Internal {
		t.Errorf("got %v, want an internal error", err)
	}
}
