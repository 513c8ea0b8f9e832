package routine

import (
	"unsafe"

	"github.com/trestle-ml/trestle/pkg/device/cpu/expr"
	"github.com/trestle-ml/trestle/pkg/device/cpu/vector"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// Number is the types whose rows can be added.
type Number interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | Float | complex64 | complex128
}

// leastWork is the number of products below which a Go loop is done before generated code has started.
const leastWork = 24

// AddRows adds to sum, for each i, weights[i] times the row of the same length that starts at table[starts[i]].
// No row may overlap sum.
func AddRows[T Number](sum, table []T, starts []int, weights []T) {
	weights = weights[:len(starts)]
	code := codeFor[T](&listedRows)
	if code == nil || len(sum)*len(starts) < leastWork {
		for i, start := range starts {
			addScaled(sum, table[start:], weights[i])
		}
		return
	}
	for _, start := range starts {
		_ = table[start:][len(sum)-1] // generated code checks nothing
	}
	inBlocks(len(sum), len(starts), func(column, columns, term, terms int) {
		code.Call(unsafe.Pointer(&rowArguments{
			sum: unsafe.Pointer(&sum[column]), table: unsafe.Pointer(&table[column]), weights: unsafe.Pointer(&weights[term]),
			starts: &starts[term], columns: columns, terms: terms,
		}))
	})
}

// AddSpacedRows is AddRows for rows that start stride elements apart, from the start of the table.
func AddSpacedRows[T Number](sum, table []T, stride int, weights []T) {
	code := codeFor[T](&spacedRows)
	if code == nil || len(sum)*len(weights) < leastWork {
		for i := 0; i < len(weights) && len(sum) > 0; i++ {
			addScaled(sum, table[i*stride:], weights[i])
		}
		return
	}
	_ = table[(len(weights)-1)*stride:][len(sum)-1]
	inBlocks(len(sum), len(weights), func(column, columns, term, terms int) {
		code.Call(unsafe.Pointer(&rowArguments{
			sum: unsafe.Pointer(&sum[column]), table: unsafe.Pointer(&table[term*stride+column]), weights: unsafe.Pointer(&weights[term]),
			stride: stride, columns: columns, terms: terms,
		}))
	})
}

// AddScaled adds weight times the start of row to sum.
func AddScaled[T Number](sum, row []T, weight T) { AddSpacedRows(sum, row, 0, []T{weight}) }

func addScaled[T Number](sum, row []T, weight T) {
	for i, value := range row[:len(sum)] {
		sum[i] += weight * value
	}
}

// inBlocks takes few rows at a time, as the processor fetches ahead along only so many.
func inBlocks(columns, terms int, visit func(column, columns, term, terms int)) {
	const blockTerms, blockColumns = 16, maxWork / 16
	for column := 0; column < columns; column += blockColumns {
		for term := 0; term < terms; term += blockTerms {
			visit(column, min(blockColumns, columns-column), term, min(blockTerms, terms-term))
		}
	}
}

type rowArguments struct {
	sum, table, weights    unsafe.Pointer
	starts                 *int
	stride, columns, terms int
}

var (
	listedRows = newRoutine(func(a *vector.Asm, dtype tensor.DType) bool { return emitRows(a, dtype, true) })
	spacedRows = newRoutine(func(a *vector.Asm, dtype tensor.DType) bool { return emitRows(a, dtype, false) })
)

// emitRows keeps a piece of the sum in registers while all the rows go by.
func emitRows(a *vector.Asm, dtype tensor.DType, listed bool) bool {
	const mostVectors = 8
	var in rowArguments
	elem, size, arithmetic := expr.Elem(dtype), dtype.Size(), expr.Arithmetic(a, dtype)
	sum, table, left := argument(a, unsafe.Offsetof(in.sum)), argument(a, unsafe.Offsetof(in.table)), argument(a, unsafe.Offsetof(in.columns))
	weights, terms := argument(a, unsafe.Offsetof(in.weights)), argument(a, unsafe.Offsetof(in.terms))
	starts, stride := argument(a, unsafe.Offsetof(in.starts)), argument(a, unsafe.Offsetof(in.stride))
	term, row, weight, part := a.Reg(), a.Reg(), a.Vec(), a.Vec()
	inPieces(a, dtype, left, mostVectors, func(vectors, count int) {
		totals := a.Vecs(vectors)
		for i, total := range totals {
			a.Load(elem, total, vector.At(sum, i*count*size), count)
		}
		a.Set(term, vector.Imm(0))
		a.Set(row, table)
		a.While(term, vector.LT, terms, func() {
			if listed {
				a.Set(row, vector.At(starts, 0).Indexed(term, 8))
				a.Address(row, vector.At(table, 0).Indexed(row, size))
			}
			a.Broadcast(elem, weight, vector.At(weights, 0).Indexed(term, size))
			for i, total := range totals {
				a.Load(elem, part, vector.At(row, i*count*size), count)
				arithmetic.MulAdd(total, weight, part)
			}
			if !listed {
				a.Address(row, vector.At(row, 0).Indexed(stride, size))
			}
			a.Advance(term, 1)
		})
		for i, total := range totals {
			a.Store(elem, vector.At(sum, i*count*size), total, count)
		}
		a.Advance(sum, vectors*count*size)
		a.Advance(table, vectors*count*size)
		a.Free(totals...)
	})
	return true
}
