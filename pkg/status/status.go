// Package status defines Trestle's one error type. An error keeps its code and
// its place in the graph as it crosses the bus, so a caller can use errors.As
// whichever service it came from.
package status

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Code says what kind of failure an Error is. Codes are part of the wire protocol.
type Code string

// The codes, grouped by who is at fault.
const (
	// InvalidArgument means that the model or the call is malformed, or that an op rejected its inputs.
	InvalidArgument Code = "invalid_argument"
	// NotFound means that a named model, signature, tensor or file does not exist.
	NotFound Code = "not_found"
	// FailedPrecondition means that state is missing, such as a variable that was never initialised.
	FailedPrecondition Code = "failed_precondition"
	// ResourceExhausted means that a size or memory limit was passed.
	ResourceExhausted Code = "resource_exhausted"

	// Unsupported means that the model needs an op or a feature that Trestle does not have.
	Unsupported Code = "unsupported"

	// Unavailable means that a service or the bus cannot be reached.
	Unavailable Code = "unavailable"
	// Busy means that a service turned the request away before starting it.
	Busy Code = "busy"
	// DeadlineExceeded means that the call ran out of time.
	DeadlineExceeded Code = "deadline_exceeded"
	// Canceled means that the caller gave up.
	Canceled Code = "canceled"
	// DataLoss means that stored data or a model's state is gone or damaged.
	DataLoss Code = "data_loss"
	// Internal means a bug in Trestle.
	Internal Code = "internal"
)

// ExitStatus returns the status with which the trestle command exits for this code.
func (c Code) ExitStatus() int {
	switch c {
	case InvalidArgument, NotFound, FailedPrecondition, ResourceExhausted:
		return 1
	case Unsupported:
		return 3
	default:
		return 4
	}
}

// Retryable reports whether the same request may succeed later.
func (c Code) Retryable() bool { return c == Unavailable || c == Busy }

// Error is a failure, with as much as is known of where it happened.
type Error struct {
	Code    Code   `json:"code" msgpack:"code"`
	Message string `json:"message" msgpack:"message"`
	// Stage is the service that met the failure.
	Stage string `json:"stage,omitempty" msgpack:"stage,omitempty"`
	// Node and Op name the graph node at fault, and Function the function that holds it.
	Node     string `json:"node,omitempty" msgpack:"node,omitempty"`
	Op       string `json:"op,omitempty" msgpack:"op,omitempty"`
	Function string `json:"function,omitempty" msgpack:"function,omitempty"`
	// Hint says what the user can do about it.
	Hint string `json:"hint,omitempty" msgpack:"hint,omitempty"`

	cause error
}

// Errorf returns an Error with a formatted message. It wraps the operand of %w.
func Errorf(code Code, format string, args ...any) *Error {
	formatted := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: formatted.Error(), cause: errors.Unwrap(formatted)}
}

// Invalidf is Errorf with the commonest code, InvalidArgument.
func Invalidf(format string, args ...any) *Error { return Errorf(InvalidArgument, format, args...) }

// Error returns the place, the message and the hint on one line.
func (e *Error) Error() string {
	var text strings.Builder
	if e.Node != "" {
		fmt.Fprintf(&text, "node %q", e.Node)
		if e.Op != "" {
			fmt.Fprintf(&text, " (%s)", e.Op)
		}
		if e.Function != "" {
			fmt.Fprintf(&text, " in function %q", e.Function)
		}
		text.WriteString(": ")
	}
	text.WriteString(e.Message)
	if e.Hint != "" {
		text.WriteString("; " + e.Hint)
	}
	return text.String()
}

// Unwrap returns the error that this one was made from. Causes do not cross the bus.
func (e *Error) Unwrap() error { return e.cause }

// Is matches the context package's errors by code, so that they survive the bus.
func (e *Error) Is(target error) bool {
	return e.Code == DeadlineExceeded && target == context.DeadlineExceeded ||
		e.Code == Canceled && target == context.Canceled
}

// At returns a copy that names a node. An error that already names one keeps it, as the innermost place is the useful one.
func (e *Error) At(node, op, function string) *Error {
	placed := *e
	if placed.Node == "" {
		placed.Node, placed.Op, placed.Function = node, op, function
	}
	return &placed
}

// InStage returns a copy that names the service, unless an earlier one is already named.
func (e *Error) InStage(stage string) *Error {
	staged := *e
	if staged.Stage == "" {
		staged.Stage = stage
	}
	return &staged
}

// WithHint returns a copy that tells the user what to do.
func (e *Error) WithHint(format string, args ...any) *Error {
	hinted := *e
	hinted.Hint = fmt.Sprintf(format, args...)
	return &hinted
}

// From returns any error as an Error, and nil for nil. Context added by wrapping an
// Error stays in the message. Errors of no known kind are Internal.
func From(err error) *Error {
	if err == nil {
		return nil
	}
	var inner *Error
	if errors.As(err, &inner) {
		prefix, _ := strings.CutSuffix(err.Error(), inner.Error())
		if prefix == "" {
			return inner
		}
		outer := *inner
		outer.Message, outer.cause = strings.Replace(err.Error(), inner.Error(), inner.Message, 1), err
		return &outer
	}
	code := Internal
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		code = DeadlineExceeded
	case errors.Is(err, context.Canceled):
		code = Canceled
	}
	return &Error{Code: code, Message: err.Error(), cause: err}
}

// CodeOf returns the code of any error, and "" for nil.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	return From(err).Code
}

// Recover turns a panic into an Internal error in *err. Defer it wherever a bug must
// cost one request and not the process.
func Recover(err *error) {
	if value := recover(); value != nil {
		*err = Errorf(Internal, "internal error: %v", value).WithHint("this is a bug in Trestle")
	}
}
