// Package text defines the ops on strings: editing, splitting, joining, matching, hashing, formatting and Unicode.
//
// This package is internal to Trestle and may change in any release.
package text

import (
	"slices"

	"github.com/trestle-ml/trestle/pkg/ops/internal/dense"
	"github.com/trestle-ml/trestle/pkg/ops/op"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Defs returns the family's ops.
func Defs() []op.Def {
	return slices.Concat(editDefs, splitDefs, joinDefs, regexDefs, hashDefs, formatDefs, unicodeDefs, scriptDefs)
}

// mapStrings applies f to each string of the first input.
func mapStrings[T tensor.Element](k *op.Call, f func(string) (T, error)) ([]*tensor.Tensor, error) {
	const stringsPerCheck = 256
	results := make([]T, k.In[0].Len())
	for i, text := range tensor.Data[string](k.In[0]) {
		var err error
		if results[i], err = f(text); err != nil {
			return nil, err
		}
		if i%stringsPerCheck == stringsPerCheck-1 && k.Context.Err() != nil {
			return nil, k.Context.Err()
		}
	}
	return op.One(dense.Of(results, k.In[0].Shape()...))
}
