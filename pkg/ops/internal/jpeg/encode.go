package jpeg

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/trestle-ml/trestle/internal/basics"
	"github.com/trestle-ml/trestle/pkg/status"
)

// EncodeOptions are the choices of TensorFlow's EncodeJpeg that change the pixels or the metadata.
type EncodeOptions struct {
	// Quality is from 0 to 100.
	Quality int
	// Subsample halves the resolution of colour in both directions.
	Subsample bool
	// The density is in pixels to the inch, unless it is Metric.
	DensityX, DensityY int
	Metric             bool
	XMP                string
}

// standardSteps are the quantisation tables of the standard's Annex K, for luminance and chrominance.
var standardSteps = [2][64]int32{
	{
		16, 11, 10, 16, 24, 40, 51, 61, 12, 12, 14, 19, 26, 58, 60, 55, 14, 13, 16, 24, 40, 57, 69, 56, 14, 17, 22, 29, 51, 87, 80, 62,
		18, 22, 37, 56, 68, 109, 103, 77, 24, 35, 55, 64, 81, 104, 113, 92, 49, 64, 78, 87, 103, 121, 120, 101, 72, 92, 95, 98, 112, 100, 103, 99,
	},
	{
		17, 18, 24, 47, 99, 99, 99, 99, 18, 21, 26, 66, 99, 99, 99, 99, 24, 26, 56, 99, 99, 99, 99, 99, 47, 66, 99, 99, 99, 99, 99, 99,
		99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99, 99,
	},
}

type codeWord struct{ bits, length int }

type encoder struct {
	Image
	// zoom is how many luminance blocks a unit has each way.
	zoom       int
	steps      [2][64]int32
	words      [2][2][256]codeWord
	predictors [3]int32
	out        []byte
	// The low count bits of pending are still to be written.
	pending, count int
}

// Encode writes a baseline JPEG of a grey or RGB image.
func Encode(picture Image, options EncodeOptions) ([]byte, error) {
	const maxSide, maxMetadata = 65500, 65500
	if picture.Channels != 1 && picture.Channels != 3 || min(picture.Width, picture.Height) < 1 || max(picture.Width, picture.Height) > maxSide {
		return nil, status.Invalidf("a JPEG cannot have %d×%d pixels of %d channels", picture.Width, picture.Height, picture.Channels)
	}
	if options.Quality < 0 || options.Quality > 100 || len(options.XMP) > maxMetadata {
		return nil, status.Invalidf("the quality must be from 0 to 100 and the metadata fit a segment, got %d and %d bytes", options.Quality, len(options.XMP))
	}
	e := &encoder{Image: picture, zoom: 1, out: []byte{0xff, startOfImage}}
	if options.Subsample && e.Channels == 3 {
		e.zoom = 2
	}
	e.Pixels = slices.Clone(e.Pixels)
	for i := 0; e.Channels == 3 && i < len(e.Pixels); i += 3 {
		e.Pixels[i], e.Pixels[i+1], e.Pixels[i+2] = toYCC(e.Pixels[i:])
	}
	e.writeMetadata(options)
	e.writeTables(options.Quality)
	for y := range basics.CeilDiv(e.Height, 8*e.zoom) {
		for x := range basics.CeilDiv(e.Width, 8*e.zoom) {
			e.writeUnit(x, y)
		}
	}
	e.put(codeWord{0x7f, 7})
	return append(e.out, 0xff, endOfImage), nil
}

func (e *encoder) segment(marker byte, parts ...[]byte) {
	body := slices.Concat(parts...)
	e.out = slices.Concat(e.out, []byte{0xff, marker}, word(len(body)+2), body)
}

func word(value int) []byte { return []byte{byte(value >> 8), byte(value)} }

func (e *encoder) writeMetadata(options EncodeOptions) {
	unit := byte(1)
	if options.Metric {
		unit = 2
	}
	e.segment(jfifSegment, []byte("JFIF\x00\x01\x01"), []byte{unit}, word(options.DensityX), word(options.DensityY), word(0))
	if options.XMP != "" {
		e.segment(xmpSegment, []byte("http://ns.adobe.com/xap/1.0/\x00"+options.XMP))
	}
}

func (e *encoder) writeTables(quality int) {
	percent, tables := int32(200-2*quality), min(e.Channels, 2)
	if quality < 50 {
		percent = int32(5000 / max(quality, 1))
	}
	for table := range tables {
		body := []byte{byte(table)}
		for _, i := range zigzag[:64] {
			e.steps[table][i] = min(max((standardSteps[table][i]*percent+50)/100, 1), 255)
			body = append(body, byte(e.steps[table][i]))
		}
		e.segment(quantTables, body)
	}
	components := []byte{1, byte(0x11 * e.zoom), 0, 2, 0x11, 1, 3, 0x11, 1}
	e.segment(baselineFrame, []byte{8}, word(e.Height), word(e.Width), []byte{byte(e.Channels)}, components[:3*e.Channels])
	for table := range tables {
		for class, specs := range standardCodes {
			e.segment(huffmanTables, []byte{byte(class<<4 | table)}, specs[table].counts[:], specs[table].symbols)
			specs[table].eachCode(func(symbol byte, code, length int) { e.words[class][table][symbol] = codeWord{code, length} })
		}
	}
	e.segment(startOfScan, []byte{byte(e.Channels)}, []byte{1, 0, 2, 0x11, 3, 0x11}[:2*e.Channels], []byte{0, 63, 0})
}

func (e *encoder) writeUnit(x, y int) {
	for i := range e.zoom * e.zoom {
		if left, top := (x*e.zoom+i%e.zoom)*8, (y*e.zoom+i/e.zoom)*8; left < e.Width && top < e.Height {
			e.writeBlock(0, e.transform(0, left, top, 1))
		} else {
			e.writeBlock(0, [64]int32{e.predictors[0]})
		}
	}
	for channel := 1; channel < e.Channels; channel++ {
		e.writeBlock(channel, e.transform(channel, x*8, y*8, e.zoom))
	}
}

// sample returns a channel's value at a place on a grid that is zoom times coarser. The edges repeat.
func (e *encoder) sample(channel, x, y, zoom int) int32 {
	at := func(x, y int) int32 {
		return int32(e.Pixels[(min(y, e.Height-1)*e.Width+min(x, e.Width-1))*e.Channels+channel])
	}
	if zoom == 1 {
		return at(x, y)
	}
	y = min(y, (e.Height-1)/2)
	return (at(2*x, 2*y) + at(2*x+1, 2*y) + at(2*x, 2*y+1) + at(2*x+1, 2*y+1) + int32(1+x%2)) >> 2
}

// transform returns the quantised coefficients of a block.
func (e *encoder) transform(channel, left, top, zoom int) (coefficients [64]int32) {
	var columns [8][8]int32
	for y := range 8 {
		var row [8]int32
		for x := range row {
			row[x] = e.sample(channel, left+x, top+y, zoom) - 128
		}
		forward8(&row)
		for x, value := range row {
			columns[x][y] = descale(value, constantBits-keptBits)
		}
	}
	for x := range columns {
		forward8(&columns[x])
		for y, value := range columns[x] {
			value, step := descale(value, constantBits+keptBits), 8*e.steps[min(channel, 1)][y*8+x]
			coefficients[y*8+x] = (value + int32(cmp.Compare(value, 0))*step/2) / step
		}
	}
	return coefficients
}

func (e *encoder) writeBlock(channel int, coefficients [64]int32) {
	dc, ac := &e.words[0][min(channel, 1)], &e.words[1][min(channel, 1)]
	e.putNumber(dc, 0, coefficients[0]-e.predictors[channel])
	e.predictors[channel] = coefficients[0]
	run := 0
	for _, i := range zigzag[1:64] {
		if coefficients[i] == 0 {
			run++
			continue
		}
		for ; run > 15; run -= 16 {
			e.put(ac[0xf0])
		}
		e.putNumber(ac, run, coefficients[i])
		run = 0
	}
	if run > 0 {
		e.put(ac[0])
	}
}

func (e *encoder) putNumber(words *[256]codeWord, run int, value int32) {
	size := bits.Len32(uint32(max(value, -value)))
	e.put(words[run<<4|size])
	e.put(codeWord{int(value+value>>31) & (1<<size - 1), size})
}

func (e *encoder) put(w codeWord) {
	for e.pending, e.count = e.pending<<w.length|w.bits, e.count+w.length; e.count >= 8; e.count -= 8 {
		if e.out = append(e.out, byte(e.pending>>(e.count-8))); e.out[len(e.out)-1] == 0xff {
			e.out = append(e.out, 0)
		}
	}
}
