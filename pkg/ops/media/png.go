package media

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/color"
	"image/png"
	"slices"

	"github.com/trestle-ml/trestle/pkg/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// pngColourTypes holds the header's code for each number of channels. That of a palette is 3.
var pngColourTypes = []byte{1: 0, 2: 4, 3: 2, 4: 6}

// storedChannels returns how many channels a valid file has.
func storedChannels(file []byte, model color.Model) int {
	const colourTypeAt = 25
	palette, isPaletted := model.(color.Palette)
	switch {
	case !isPaletted:
		return 1 + slices.Index(pngColourTypes[1:], file[colourTypeAt])
	case slices.ContainsFunc(palette, func(c color.Color) bool { _, hasAlpha := c.(color.NRGBA); return hasAlpha }):
		return 4
	default:
		return 3
	}
}

func readPNG(k *op.Call, file []byte, channels int) (*tensor.Tensor, error) {
	config, err := png.DecodeConfig(bytes.NewReader(file))
	if err != nil {
		return nil, status.Invalidf("the PNG is not valid: %w", err)
	}
	dtype := tensor.Uint16
	if k.OutTypes[0] == tensor.Uint8 {
		dtype = tensor.Uint8
	}
	result, err := newImage(dtype, config.Height, config.Width, cmp.Or(channels, storedChannels(file, config.ColorModel)))
	if err != nil {
		return nil, err
	}
	picture, err := png.Decode(bytes.NewReader(file))
	if err != nil {
		return nil, status.Invalidf("the PNG is not valid: %w", err)
	}
	if opaque, isPlain := picture.(*image.RGBA); isPlain && dtype == tensor.Uint8 && result.Shape()[2] == 3 {
		for i, out := 0, result.Bytes(); 3*i < len(out); i++ {
			*(*[3]byte)(out[3*i:]) = [3]byte(opaque.Pix[4*i:])
		}
		return result, nil
	}
	const depthAt = 24
	read, depth := pixelReader(picture), file[depthAt]
	if _, isKeyed := picture.(*image.NRGBA); depth < 8 && !isKeyed && storedChannels(file, config.ColorModel) < 4 {
		read = withAlpha(read, (1<<depth-1)*0x101) // TensorFlow does not scale the alpha that it adds
	}
	if dtype == tensor.Uint8 {
		copyPixels(tensor.Data[uint8](result), result.Shape(), read, depth == 16, 8)
	} else {
		copyPixels(tensor.Data[uint16](result), result.Shape(), read, depth == 16, 0)
	}
	return result, nil
}

func withAlpha(read func(x, y int) [4]uint16, alpha uint16) func(x, y int) [4]uint16 {
	return func(x, y int) [4]uint16 {
		pixel := read(x, y)
		pixel[3] = alpha
		return pixel
	}
}

// pixelReader returns a function that gives 16-bit red, green, blue and alpha. Go's own accessors would multiply alpha in.
func pixelReader(picture image.Image) func(x, y int) [4]uint16 {
	widen := func(c color.NRGBA) [4]uint16 {
		return [4]uint16{uint16(c.R) * 0x101, uint16(c.G) * 0x101, uint16(c.B) * 0x101, uint16(c.A) * 0x101}
	}
	switch p := picture.(type) {
	case *image.NRGBA:
		return func(x, y int) [4]uint16 { return widen(p.NRGBAAt(x, y)) }
	case *image.Paletted:
		return func(x, y int) [4]uint16 { return widen(color.NRGBAModel.Convert(p.At(x, y)).(color.NRGBA)) }
	case *image.NRGBA64:
		return func(x, y int) [4]uint16 { c := p.NRGBA64At(x, y); return [4]uint16{c.R, c.G, c.B, c.A} }
	default:
		opaque := picture.(image.RGBA64Image)
		return func(x, y int) [4]uint16 { c := opaque.RGBA64At(x, y); return [4]uint16{c.R, c.G, c.B, c.A} }
	}
}

func copyPixels[T uint8 | uint16](out []T, shape tensor.Shape, read func(x, y int) [4]uint16, deep bool, shift int) {
	for y := range shape[0] {
		for x := range shape[1] {
			pixel := read(x, y)
			if shape[2] < 3 {
				pixel[0], pixel[1] = grey(pixel, deep), pixel[3]
			}
			for i, sample := range pixel[:shape[2]] {
				out[i] = T(sample >> shift)
			}
			out = out[shape[2]:]
		}
	}
}

// grey is libpng's weighted sum, which it rounds at 16 bits and truncates at 8.
func grey(pixel [4]uint16, deep bool) uint16 {
	sum := 9797*int(pixel[0]) + 19234*int(pixel[1]) + 3737*int(pixel[2])
	if deep {
		return uint16((sum + 1<<14) >> 15)
	}
	return uint16(sum / 0x101 >> 15 * 0x101)
}

// writePNG is here because Go's encoder drops an opaque alpha channel and has no grey with alpha.
func writePNG(pixels *tensor.Tensor, level int) ([]byte, error) {
	height, width, channels, size := pixels.Shape()[0], pixels.Shape()[1], pixels.Shape()[2], pixels.DType().Size()
	var compressed bytes.Buffer
	writer, err := zlib.NewWriterLevel(&compressed, level)
	if err != nil {
		return nil, status.Invalidf("the compression must be from -1 to 9, got %d", level)
	}
	const subtractLeft = 1
	step, line := channels*size, make([]byte, 1+width*channels*size)
	for row := range slices.Chunk(pixels.Bytes(), width*step) {
		line[0] = subtractLeft
		for i, value := range row {
			if i >= step {
				value -= row[i-step]
			}
			line[1+(i^(size-1))] = value // PNG is big-endian
		}
		_, _ = writer.Write(line) // a buffer takes everything, and Close would report it otherwise
	}
	err = writer.Close()
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(width)), uint32(height))
	header = append(header, byte(8*size), pngColourTypes[channels], 0, 0, 0)
	return slices.Concat([]byte(formats["PNG"].magic), pngChunk("IHDR", header), pngChunk("IDAT", compressed.Bytes()), pngChunk("IEND", nil)), err
}

func pngChunk(kind string, data []byte) []byte {
	chunk := slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(data))), []byte(kind), data)
	return binary.BigEndian.AppendUint32(chunk, crc32.ChecksumIEEE(chunk[4:]))
}
