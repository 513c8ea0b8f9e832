package main

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

const modelArgument = "a path or a loaded model's name"

// callFlags say what to run, and on what.
type callFlags struct {
	loadFlags
	call   client.Call
	feeds  []string
	inputs string
}

func (c *callFlags) register(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&c.call.Signature, "signature", "", "`NAME` of the signature to call (default serving_default, or the only one)")
	flags.IntVar(&c.call.Version, "version", 0, "`NUMBER` of the loaded model's version to call (default the one that is serving)")
	flags.StringArrayVar(&c.call.Fetches, "fetch", nil, "return this `TENSOR`, node or node:k, in place of a signature's outputs (repeatable)")
	flags.StringArrayVar(&c.call.Targets, "target", nil, "run this `NODE` for its effects (repeatable)")
	flags.StringArrayVar(&c.call.Grad, "grad", nil, "differentiate the sum of this output or `TENSOR` (repeatable)")
	flags.StringArrayVar(&c.call.Wrt, "wrt", nil, "return the gradient for this input, variable or `TENSOR` (repeatable)")
	flags.StringArrayVar(&c.feeds, "feed", nil, "an input, `NAME=VALUE`, where VALUE is FILE.npy, a JSON literal, text, or @FILE for its bytes (repeatable)")
	flags.StringVar(&c.inputs, "inputs", "", "read inputs from a .json or .npz `FILE`, or - for standard input")
	c.loadFlags.register(flags, defaultCallTimeout)
	command.MarkFlagsRequiredTogether("grad", "wrt")
	command.MarkFlagsMutuallyExclusive("signature", "fetch")
	command.MarkFlagsMutuallyExclusive("signature", "target")
}

// read returns the call with its inputs. A --feed replaces an input of the same name from the file.
func (c *callFlags) read() (call client.Call, err error) {
	call = c.call
	if call.Inputs, err = readInputs(c.inputs); err != nil {
		return call, err
	}
	fed := map[string]bool{}
	for _, feed := range c.feeds {
		name, value, found := strings.Cut(feed, "=")
		if !found || name == "" {
			return call, usagef("--feed takes NAME=VALUE, got %q", feed)
		}
		node := strings.TrimSuffix(name, ":0")
		if fed[node] {
			return call, usagef("--feed gives %q twice", name)
		}
		fed[node] = true
		delete(call.Inputs, node)
		delete(call.Inputs, node+":0")
		if call.Inputs[name], err = readFeed(value); err != nil {
			return call, status.Invalidf("--feed %s: %w", name, err)
		}
	}
	return call, nil
}

// readInputs goes by the content of the file, and not by its name.
func readInputs(path string) (inputs map[string]*tensor.Tensor, err error) {
	if path == "" {
		return map[string]*tensor.Tensor{}, nil
	}
	data, err := readFile(path)
	switch {
	case err != nil:
		return nil, err
	case bytes.HasPrefix(data, []byte("PK")):
		inputs, err = tensor.ReadNPZ(bytes.NewReader(data), int64(len(data)))
	case bytes.HasPrefix(data, []byte("\x93NUMPY")):
		return nil, status.Invalidf("%s holds one array with no name", path).WithHint("give it as --feed NAME=FILE.npy")
	default:
		inputs, err = tensor.ReadJSON(bytes.NewReader(data))
	}
	if err != nil {
		return nil, status.Invalidf("%s: %w", path, err)
	}
	return inputs, nil
}

func readFeed(value string) (*tensor.Tensor, error) {
	if path, isRaw := strings.CutPrefix(value, "@"); isRaw {
		data, err := readFile(path)
		return tensor.Scalar(string(data)), err
	}
	if strings.EqualFold(filepath.Ext(value), ".npy") {
		data, err := readFile(value)
		if err != nil {
			return nil, err
		}
		return tensor.ReadNPY(bytes.NewReader(data))
	}
	literal := new(tensor.Tensor)
	err := literal.UnmarshalJSON([]byte(value))
	if err != nil && strings.IndexAny(strings.TrimSpace(value), `[{"`) != 0 {
		return tensor.Scalar(value), nil //nolint:nilerr // what does not even start as JSON is plain text
	}
	return literal, err
}

func readFile(path string) (data []byte, err error) {
	if path == "-" {
		data, err = io.ReadAll(os.Stdin)
	} else {
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, fileError("read", path, err)
	}
	return data, nil
}

// fileError puts the fault with the call, since the user chose the path.
func fileError(verb, path string, err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	return status.Invalidf("cannot %s %s: %w", verb, path, err)
}
