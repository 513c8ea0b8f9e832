package main

import (
	"regexp"
	"strings"
	"testing"
)

const hostExamples = "../../examples/host-compute/"

// TestTheHostComputeGuide runs each command that the page shows at a prompt, and wants the lines below it in what that prints.
func TestTheHostComputeGuide(t *testing.T) {
	t.Parallel()
	shown := regexp.MustCompile("(?m)^\\$ trestle (.*)\n((?:[^$`].*\n)*)").FindAllStringSubmatch(readPage(t, "host-compute.md"), -1)
	if len(shown) == 0 {
		t.Fatal("the page shows no commands")
	}
	for _, example := range shown {
		args := strings.Fields(strings.ReplaceAll(example[1], "'", ""))
		for i, arg := range args {
			if strings.HasSuffix(arg, ".pbtxt") {
				args[i] = hostExamples + arg
			}
		}
		printed := trestle(t, 0, args...)
		for line := range strings.Lines(example[2]) {
			printed.prints(strings.Join(strings.Fields(line), " "))
		}
	}
}
