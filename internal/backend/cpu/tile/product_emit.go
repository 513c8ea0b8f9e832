package tile

import (
	"github.com/trestle-ml/trestle/internal/backend/cpu/vector"
	"github.com/trestle-ml/trestle/internal/base/basics"
)

// productEmitter generates the function that computes the tiles in a range of batches, rows and columns.
type productEmitter struct {
	*sweep
	a           *vector.Asm
	row, column vector.Reg
	// ahead points into the weights that are being fetched: the next panel, or those of the next kernel.
	ahead vector.Reg
}

func (s *sweep) emit(a *vector.Asm) {
	e := &productEmitter{sweep: s, a: a, row: a.Reg(), column: a.Reg(), ahead: a.Reg()}
	top := a.NewLabel()
	a.Bind(top)
	if s.byRows {
		e.eachRow(func(height int) { e.eachColumn(func(width int) { e.tile(height, width) }) })
	} else {
		e.eachColumn(func(width int) {
			if e.chunk > 0 {
				e.streamColumn(width)
				return
			}
			if e.fetches {
				e.aim()
			}
			e.eachRow(func(height int) { e.tile(height, width) })
		})
	}
	a.Set(e.row, arg(a, argBatch))
	a.Advance(e.row, 1)
	a.Save(arg(a, argBatch), e.row)
	a.JumpIf(e.row, vector.LT, arg(a, argBatchEnd), top)
}

// aim points ahead at the weights that follow the column's own.
func (e *productEmitter) aim() {
	e.locateWeights(e.ahead)
	e.a.Int(vector.Plus, e.ahead, arg(e.a, argAhead))
}

// run is a stretch of an axis whose tiles all have the same size.
type run struct{ size, end int }

// emitRuns steps index through the range in a word and the next, calling body to emit each kind of tile.
func emitRuns(a *vector.Asm, index vector.Reg, word int, runs []run, body func(r run)) {
	a.Set(index, arg(a, word))
	done, start := a.NewLabel(), 0
	for _, r := range runs {
		if r.end == start {
			continue
		}
		a.While(index, vector.LT, vector.Imm(r.end), func() {
			body(r)
			a.Advance(index, r.size)
			a.JumpIf(index, vector.GE, arg(a, word+1), done)
		})
		start = r.end
	}
	a.Bind(done)
}

func (e *productEmitter) eachRow(body func(height int)) {
	short, taller := e.rows/e.rowTiles(), e.rows%e.rowTiles()
	emitRuns(e.a, e.row, argRow, []run{{short + 1, taller * (short + 1)}, {short, e.rows}}, func(r run) { body(r.size) })
}

func (e *productEmitter) eachColumn(body func(width int)) {
	eachTile(e.a, e.column, e.width, e.columns, body)
}

// eachTile steps index through the range of columns in argColumn, calling body to emit a whole tile and a last, narrower one.
func eachTile(a *vector.Asm, index vector.Reg, width, columns int, body func(width int)) {
	rest := columns % width
	emitRuns(a, index, argColumn, []run{{width, columns - rest}, {rest, columns}}, func(r run) { body(r.size) })
}

func (e *productEmitter) locateWeights(pointer vector.Reg) {
	e.a.Set(pointer, arg(e.a, argWeights))
	layout{{e.batches, e.weightBytes() / floatSize}}.merged().emitOffset(e.a, pointer, arg(e.a, argBatch), 0)
	stride := 1
	if e.panels > 1 {
		stride = e.depth.size()
	}
	layout{{e.columns, stride}}.merged().emitOffset(e.a, pointer, e.column, 0)
}

// locateRows returns where each row of a tile starts, and the registers that this takes: one for all, or one for each.
func (e *productEmitter) locateRows(height int) (rows []vector.Mem, pointers []vector.Reg) {
	a, first, size := e.a, e.a.Reg(), e.sourceSize()
	a.Set(first, arg(a, argSource))
	e.from[batchAxis].emitOffsetOf(size, a, first, arg(a, argBatch), 0)
	stride, linear := e.from[rowAxis].linear()
	pointers, rows = []vector.Reg{first}, []vector.Mem{vector.At(first, 0)}
	if linear {
		e.from[rowAxis].emitOffsetOf(size, a, first, e.row, 0)
		for i := 1; i < height; i++ {
			row := vector.At(first, i*stride*size)
			if !e.rowsSharePointer(a.ISA) {
				pointer := a.Reg()
				a.Address(pointer, row)
				pointers, row = append(pointers, pointer), vector.At(pointer, 0)
			}
			rows = append(rows, row)
		}
		return rows, pointers
	}
	for i := 1; i < height; i++ {
		pointer := a.Reg()
		a.Set(pointer, first)
		e.from[rowAxis].emitOffsetOf(size, a, pointer, e.row, i)
		pointers, rows = append(pointers, pointer), append(rows, vector.At(pointer, 0))
	}
	e.from[rowAxis].emitOffsetOf(size, a, first, e.row, 0)
	return rows, pointers
}

func (e *productEmitter) tile(height, width int) {
	a, lanes := e.a, e.a.Lanes()
	t := &tileEmitter{productEmitter: e, vectors: basics.CeilDiv(width, lanes), lastLanes: lanes}
	if e.panels == 1 && width != e.width {
		t.lastLanes = min(lanes, e.panelWidth-(e.columns-width)-(t.vectors-1)*lanes)
	}
	t.sums = a.Vecs(height * t.vectors)
	cells, corner := make([]cell, len(t.sums)), [axisCount]vector.Integer{arg(a, argBatch), e.row, e.column}
	for i, sum := range t.sums {
		column := i % t.vectors * lanes
		cells[i] = cell{value: sum, row: i / t.vectors, column: column, lanes: min(lanes, width-column)}
	}
	switch {
	case !e.resumes:
		for _, sum := range t.sums {
			a.Zero(sum)
		}
	case e.chunk > 0:
		t.eachWaiting(func(sum vector.Vec, place vector.Mem) { a.Load(vector.Word, sum, place, lanes) })
	default:
		e.tail.reload(a, corner, cells)
	}
	if e.finishes && (e.warms || e.rows <= fewRows && e.batches == 1) {
		e.tail.fetch(a, corner, cells)
	}
	if e.forNext != nil {
		e.forNext(a, e.row, e.column, height, width)
	}
	t.locateNextRows()
	t.locateNextKernel()
	t.sourceRows, t.pointers = e.locateRows(height)
	t.fetchFewRows()
	t.weights = a.Reg()
	if e.locateWeights(t.weights); e.chunk > 0 && e.resumes {
		t.skipRead()
	}
	t.locateFurtherPanels(width)
	t.accumulate(e.steps, position{})
	a.FreeReg(append(t.pointers, t.panelPointers()...)...)
	if t.nextStride != 0 {
		a.FreeReg(t.nextRows)
	}
	switch {
	case e.finishes:
		e.tail.emit(a, corner, cells)
	case e.chunk > 0:
		t.eachWaiting(func(sum vector.Vec, place vector.Mem) { a.Store(vector.Word, place, sum, lanes) })
		a.Free(t.sums...)
	default:
		(&tail{result: e.tail.result, first: e.tail.first}).emit(a, corner, cells)
	}
}

// position is how many bytes into the source rows, and into the weights, a step of the depth lies.
type position struct{ source, weights int }

func (p position) plus(steps int, stride position) position {
	return position{p.source + steps*stride.source, p.weights + steps*stride.weights}
}

// tileEmitter generates the multiply-adds of one tile.
type tileEmitter struct {
	*productEmitter
	// vectors is the width of the tile. Only lastLanes of the last lie within the weights.
	vectors, lastLanes int
	sums               []vector.Vec
	sourceRows         []vector.Mem
	pointers           []vector.Reg
	weights            vector.Reg
	// further points into the panels after the first, if they have pointers of their own.
	further []vector.Reg
	// nextRows points into the rows that the tile fetches for a later one. nextStride is the bytes between them, or 0
	// if there are none, and nextStep those of a step there.
	nextRows             vector.Reg
	nextStride, nextStep int
	// fetchesNextKernel is set if ahead points into the weights of the next kernel.
	fetchesNextKernel bool
	// moved is how far the pointers have been advanced.
	moved position
}

// A loop's body has about stepsPerTurn steps, and fewer than minLoopSteps get no loop.
const stepsPerTurn, minLoopSteps = 4, 12

// accumulate emits the steps along some digits of the depth.
func (t *tileEmitter) accumulate(depth layout, at position) {
	if len(depth) == 0 {
		t.emitSteps(at, 1, position{})
		return
	}
	inner := depth[1:].size()
	stride := position{depth[0].stride * t.sourceSize(), inner * t.panelWidth * floatSize}
	along := func(first, count int) {
		if len(depth) == 1 {
			t.emitSteps(at.plus(first, stride), count, stride)
			return
		}
		for i := range count {
			t.accumulate(depth[1:], at.plus(first+i, stride))
		}
	}
	perTurn, done := max(1, stepsPerTurn/inner), 0
	if turns := depth[0].size / perTurn; depth.size() >= minLoopSteps {
		entry := t.moved
		body := func() {
			along(0, perTurn)
			t.advanceTo(entry.plus(perTurn, stride))
		}
		if inner < minLoopSteps {
			t.innerLoop(turns, perTurn*inner, body)
		} else {
			t.outerLoop(turns, t.a.Frame(ownFrame+8*len(depth)), body)
		}
		done = turns * perTurn
		t.moved = entry.plus(done, stride)
	}
	along(done, depth[0].size-done)
}

// emitSteps emits count steps that lie a stride apart.
func (t *tileEmitter) emitSteps(at position, count int, stride position) {
	if at = at.plus(-1, t.moved); t.a.ISA.ByLane {
		t.stepsByLane(at, count, stride)
		return
	}
	for i := range count {
		t.step(at.plus(i, stride))
	}
}

// locateFurtherPanels gives each panel of a wide tile a pointer, where offsets are short.
func (t *tileEmitter) locateFurtherPanels(width int) {
	for column := t.panelWidth; t.a.ISA.ShortOffsets && column < width; column += t.panelWidth {
		pointer := t.a.Reg()
		t.a.Address(pointer, vector.At(t.weights, t.weightOffset(column)))
		t.further = append(t.further, pointer)
	}
}

func (t *tileEmitter) panelPointers() []vector.Reg {
	return append([]vector.Reg{t.weights}, t.further...)
}

// weightsAt returns where one of a step's vectors of weights lies.
func (t *tileEmitter) weightsAt(at position, j int) vector.Mem {
	column := j * t.a.Lanes()
	panel := min(column/t.panelWidth, len(t.further))
	return vector.At(t.panelPointers()[panel], at.weights+t.weightOffset(column-panel*t.panelWidth))
}

func (t *tileEmitter) innerLoop(turns, steps int, body func()) {
	a, counter := t.a, t.a.Reg()
	a.Set(counter, vector.Imm(turns))
	a.AlignLoop()
	a.Loop(counter, func() {
		body()
		t.fetch(steps)
	})
	a.FreeReg(counter)
}

// outerLoop keeps its counter in the frame, as the rows may need all the registers.
func (e *productEmitter) outerLoop(turns int, saved vector.Mem, body func()) {
	a, top, counter := e.a, e.a.NewLabel(), e.a.Reg()
	a.Set(counter, vector.Imm(turns))
	a.Save(saved, counter)
	a.FreeReg(counter)
	a.Bind(top)
	body()
	counter = a.Reg()
	a.Set(counter, saved)
	a.Advance(counter, -1)
	a.Save(saved, counter)
	a.JumpIf(counter, vector.GT, vector.Imm(0), top)
	a.FreeReg(counter)
}

func (t *tileEmitter) advanceTo(to position) {
	for _, pointer := range t.pointers {
		t.a.Advance(pointer, to.source-t.moved.source)
	}
	for _, pointer := range t.panelPointers() {
		t.a.Advance(pointer, to.weights-t.moved.weights)
	}
	t.moved = to
}

// step adds the outer product of a column of the source and a row of the weights. Whichever is shorter
// is held in registers while the other passes through one.
func (t *tileEmitter) step(at position) {
	a, height := t.a, len(t.sourceRows)
	loadSource := func(dst vector.Vec, i int) {
		a.Broadcast(vector.Word, dst, t.sourceRows[i].Plus(at.source))
		t.flip(dst)
	}
	loadWeights := func(dst vector.Vec, j int) {
		lanes := a.Lanes()
		if j == t.vectors-1 {
			lanes = t.lastLanes
		}
		a.Load(vector.Word, dst, t.weightsAt(at, j), lanes)
	}
	if t.vectors == 1 && a.ISA.Repeats && t.kind == vector.Floats {
		weights := a.Vec()
		loadWeights(weights, 0)
		for i, row := range t.sourceRows {
			a.MulAdd(t.sums[i], weights, vector.Repeated(row.Plus(at.source)))
		}
		a.Free(weights)
	} else if height < t.vectors {
		t.outerProduct(height, loadSource, t.vectors, loadWeights, func(i, j int, source, weights vector.Vec) {
			a.AddProducts(t.kind, t.sums[i*t.vectors+j], source, weights)
		})
	} else {
		t.outerProduct(t.vectors, loadWeights, height, loadSource, func(j, i int, weights, source vector.Vec) {
			a.AddProducts(t.kind, t.sums[i*t.vectors+j], source, weights)
		})
	}
}

func (t *tileEmitter) flip(source vector.Vec) {
	if t.flips {
		t.a.Binary(vector.Xor, source, source, t.a.Bits(signBit*0x01010101))
	}
}

func (t *tileEmitter) outerProduct(held int, loadHeld func(vector.Vec, int), passing int, loadPassing func(vector.Vec, int), multiply func(i, j int, held, passing vector.Vec)) {
	a := t.a
	kept, current := a.Vecs(held), a.Vec()
	for i, v := range kept {
		loadHeld(v, i)
	}
	for j := range passing {
		loadPassing(current, j)
		for i, v := range kept {
			multiply(i, j, v, current)
		}
	}
	a.Free(append(kept, current)...)
}
