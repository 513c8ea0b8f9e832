package passes_test

import (
	"testing"

	"github.com/trestle-ml/trestle/internal/compiler/passes"
	"github.com/trestle-ml/trestle/internal/testing/passtest"
)

func TestPassesGiveTheExpectedText(t *testing.T) { passtest.RunFiles(t, passes.Target{}) }

func TestPassesFollowThoseThatTheyNeed(t *testing.T) {
	passtest.CheckOrder(t, passes.Target{}, []passtest.Order{
		{Before: "restore-dilations", After: "simplify", Why: "simplifying changes the reshapes and transposes that it looks for"},
		{Before: "simplify", After: "trim-loops", Why: "a counter's start and step must have been folded"},
		{Before: "trim-loops", After: "bound-counters", Why: "a loop's limit is a constant only once the loop no longer carries it"},
		{Before: "trim-loops", After: "read-before-update", Why: "it takes equal counters to be one value"},
		{Before: "hoist-invariants", After: "batch-loop-products", Why: "it takes what lies outside a loop to be what does not change"},
		{Before: "batch-loop-products", After: "hoist-products", Why: "it leaves the whole product inside the loop"},
		{Before: "hoist-invariants", After: "hoist-slices", Why: "a product that is made once before a loop would be made row by row inside it"},
		{Before: "hoist-products", After: "hoist-slices", Why: "it would undo the batching of a product that is still inside its loop"},
		{Before: "simplify-loops", After: "unstack-invariants", Why: "a stack's count is a plain counter only once its checks are settled"},
	})
}
