package jpeg

import (
	"cmp"
	"image"

	"github.com/trestle-ml/trestle/pkg/status"
)

// plane is a component's samples, each of which covers zoomX by zoomY pixels.
type plane struct {
	samples               []byte
	stride, width, height int
	zoomX, zoomY          int
	smooth                bool
	line                  []byte
}

// newPlane transforms a component, at blockSize pixels to a block, for the output's columns from left to right.
func (d *decoder) newPlane(c *component, blockSize, left, right int, options DecodeOptions) (*plane, error) {
	size := blockSize // when shrinking, a larger transform takes the place of upsampling
	for size < 8 && d.maxH*blockSize%(c.h*size*2) == 0 && d.maxV*blockSize%(c.v*size*2) == 0 {
		size *= 2
	}
	if d.maxH%c.h != 0 || d.maxV%c.v != 0 || c.blocks == nil {
		return nil, corrupt("component %d is missing, or is sampled at a fractional rate", c.id)
	}
	p := &plane{samples: make([]byte, len(c.blocks)*size*size), stride: c.stride * size, zoomX: d.maxH * blockSize / (c.h * size), zoomY: d.maxV * blockSize / (c.v * size)}
	p.width, p.height = ceilDiv(right-left, p.zoomX), ceilDiv(d.height*c.v*size, d.maxV*8)
	p.smooth = options.Smooth && blockSize > 1 && p.zoomY <= 2 && (p.zoomX == 1 && p.zoomY == 2 || p.zoomX == 2 && p.width > 1 && d.width*c.h*size > 2*8*d.maxH)
	p.line = make([]byte, p.width*p.zoomX)
	transform := newInverse(c.quant, size, options.AccurateDCT)
	for i := range c.blocks {
		transform(p.samples[(i/c.stride*p.stride+i%c.stride)*size:], p.stride, &c.blocks[i])
	}
	p.samples = p.samples[left/p.zoomX:]
	return p, nil
}

func (p *plane) sampleRow(y int) []byte {
	return p.samples[min(max(y, 0), p.height-1)*p.stride:][:p.width]
}

// row returns a sample for each pixel of row y. Smoothing weighs the nearer sample three to one, and rounds alternately.
func (p *plane) row(y int) []byte {
	near, far := p.sampleRow(y/p.zoomY), p.sampleRow(y/p.zoomY-1+2*(y%2))
	switch {
	case !p.smooth && p.zoomX == 1:
		return near
	case !p.smooth:
		for x := range p.line {
			p.line[x] = near[x/p.zoomX]
		}
	case p.zoomX == 1:
		for x := range p.line {
			p.line[x] = byte((3*int(near[x]) + int(far[x]) + 1 + y%2) >> 2)
		}
	case p.zoomY == 1:
		double(p.line, near, near, 4, 8)
	default:
		double(p.line, near, far, 8, 7)
	}
	return p.line
}

func double(out, near, far []byte, leftBias, rightBias int) {
	this := 3*int(near[0]) + int(far[0])
	out[0], far = byte((4*this+leftBias)>>4), far[:len(near)]
	for x := 1; x < len(near); x++ {
		next := 3*int(near[x]) + int(far[x])
		out[2*x], out[2*x-1] = byte((3*next+this+leftBias)>>4), byte((3*this+next+rightBias)>>4)
		this = next
	}
	out[len(out)-1] = byte((4*this + rightBias) >> 4)
}

// isYCC reports whether the first three components are luminance and chrominance.
func (d *decoder) isYCC() bool {
	switch c := d.components; {
	case len(c) == 1 || len(c) == 3 && d.jfif:
		return true
	case d.adobe:
		return d.adobeTransform != 0
	default:
		return len(c) == 3 && string([]byte{c[0].id, c[1].id, c[2].id}) != "RGB"
	}
}

func (d *decoder) render(options DecodeOptions) (Image, error) {
	blockSize, channels, used := 8/options.Ratio, cmp.Or(options.Channels, min(len(d.components), 3)), d.components
	whole := image.Rect(0, 0, ceilDiv(d.width, options.Ratio), ceilDiv(d.height, options.Ratio))
	crop := *cmp.Or(options.Crop, &whole)
	switch {
	case crop.Empty() || !crop.In(whole):
		return Image{}, status.Invalidf("the window %v is not within an image of %d×%d pixels", crop, whole.Dx(), whole.Dy())
	case channels != 3 && (channels != 1 || len(used) == 4):
		return Image{}, status.Invalidf("a JPEG of %d components cannot be decoded to %d channels", len(used), channels)
	case channels == 1 && d.isYCC():
		used = used[:1]
	}
	margin := crop.Min.X % (blockSize * d.maxH) // smoothing stops at the edge of the first unit, as it does in libjpeg
	planes, rows := make([]*plane, len(used)), make([][]byte, len(used))
	for i := range planes {
		var err error
		if planes[i], err = d.newPlane(&used[i], blockSize, crop.Min.X-margin, crop.Max.X, options); err != nil {
			return Image{}, err
		}
	}
	result, rgb := Image{crop.Dy(), crop.Dx(), channels, make([]byte, crop.Dy()*crop.Dx()*channels)}, make([]byte, 3*crop.Dx())
	for y := range result.Height {
		for i, p := range planes {
			rows[i] = p.row(crop.Min.Y + y)[margin:][:result.Width]
		}
		switch out := result.Pixels[y*result.Width*channels:][:result.Width*channels]; {
		case channels == 3:
			d.toRGB(out, rows)
		case len(rows) == 1:
			copy(out, rows[0])
		default:
			d.toRGB(rgb, rows)
			for x := range out {
				out[x], _, _ = toYCC(rgb[3*x:])
			}
		}
	}
	return result, nil
}

func (d *decoder) toRGB(out []byte, rows [][]byte) {
	first, second, third := rows[0], rows[1%len(rows)], rows[2%len(rows)]
	if len(rows) > 1 && d.isYCC() {
		for x, luma := range first {
			y, cb, cr, pixel := int32(luma), int32(second[x])-128, int32(third[x])-128, (*[3]byte)(out[3*x:])
			pixel[0], pixel[1], pixel[2] = limit(y+descale(91881*cr, 16)), limit(y+descale(-22554*cb-46802*cr, 16)), limit(y+descale(116130*cb, 16))
		}
	} else {
		for x := range first {
			out[3*x], out[3*x+1], out[3*x+2] = first[x], second[x], third[x]
		}
	}
	if len(rows) == 4 {
		d.applyBlack(out, rows[3])
	}
}

// applyBlack turns inks into light. Adobe's files store them inverted, and inverted again under YCC.
func (d *decoder) applyBlack(out, black []byte) {
	for i, ink := range out {
		key := black[i/3]
		if !d.adobe {
			key = ^key
		}
		if !d.adobe || d.isYCC() {
			ink = ^ink
		}
		out[i] = byte(int(ink) * int(key) / 255)
	}
}

func toYCC(pixel []byte) (y, cb, cr byte) {
	const centre = 128<<16 + 1<<15 - 1
	r, g, b := int32(pixel[0]), int32(pixel[1]), int32(pixel[2])
	return byte(descale(19595*r+38470*g+7471*b, 16)), byte((32768*b - 11059*r - 21709*g + centre) >> 16), byte((32768*r - 27439*g - 5329*b + centre) >> 16)
}
