package image

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/trestle-ml/trestle/pkg/ops/op"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

const (
	transformTail = ") -> (transformed_images: dtype) {dtype: reals, interpolation: 'NEAREST'|'BILINEAR', " +
		"fill_mode: 'CONSTANT'|'REFLECT'|'WRAP'|'NEAREST' = 'CONSTANT'}"
	glimpseTail = "(input: float32, size: int32, offsets: float32) -> (glimpse: float32) " +
		"{centered: bool = true, normalized: bool = true, uniform_noise: bool = true, noise: ''|'uniform'|'gaussian'|'zero' = 'uniform'}"
)

var warps = []op.Def{
	{
		Signature: "ImageProjectiveTransformV2(images: dtype, transforms: float32, output_shape: int32" + transformTail,
		Kernel:    projectiveTransform, Shapes: resizedShape(0, 2),
	},
	{
		Signature: "ImageProjectiveTransformV3(images: dtype, transforms: float32, output_shape: int32, fill_value: float32" + transformTail,
		Kernel:    projectiveTransform, Shapes: resizedShape(0, 2),
	},
	{Signature: "ExtractGlimpse" + glimpseTail, Kernel: extractGlimpse, Shapes: resizedShape(0, 1)},
	{Signature: "ExtractGlimpseV2" + glimpseTail, Kernel: extractGlimpse, Shapes: resizedShape(0, 1)},
}

// folds brings a coordinate beyond the edge back towards a dimension of the given size, which is above 1.
var folds = map[string]func(at, size float32) float32{
	"NEAREST": func(at, _ float32) float32 { return at },
	"REFLECT": func(at, size float32) float32 {
		switch at -= 2 * size * truncate(at/(2*size)); {
		case at < -size:
			return at + 2*size
		case at < 0:
			return -at - 1
		case at >= size:
			return 2*size - at - 1
		default:
			return at
		}
	},
	"WRAP": func(at, size float32) float32 {
		if at < 0 {
			return at + size*(truncate(-at/(size-1))+1)
		}
		return at - size*truncate(at/(size-1))
	},
}

func truncate(x float32) float32 { return float32(math.Trunc(float64(x))) }

// sampler reads one image at any position.
type sampler struct {
	pixels, fill         []float64
	height, width, depth int
	nearest              bool
	// fold is nil if all that lies beyond the edge is the fill.
	fold func(at, size float32) float32
}

func (s *sampler) place(at float32, size int) float64 {
	last := float32(size - 1)
	if s.fold != nil && (at < 0 || at > last) {
		if size > 1 {
			at = s.fold(at, float32(size))
		}
		at = max(0, min(at, last))
	}
	return float64(at)
}

func (s *sampler) pixel(y, x float64) []float64 {
	if y >= 0 && y < float64(s.height) && x >= 0 && x < float64(s.width) {
		return s.pixels[(int(y)*s.width+int(x))*s.depth:]
	}
	return s.fill
}

// read fills a pixel of the output from where a transform sends its row and column.
func (s *sampler) read(into []float64, t []float32, row, column float32) {
	affine := func(a, b, c float32) float32 { return float32(a*column) + float32(b*row) + c }
	projection := affine(t[6], t[7], 1)
	if projection == 0 {
		copy(into, s.fill)
		return
	}
	x, y := s.place(affine(t[0], t[1], t[2])/projection, s.width), s.place(affine(t[3], t[4], t[5])/projection, s.height)
	if s.nearest {
		copy(into, s.pixel(math.Round(y), math.Round(x)))
		return
	}
	top, left := math.Floor(y), math.Floor(x)
	topLeft, topRight, bottomLeft, bottomRight := s.pixel(top, left), s.pixel(top, left+1), s.pixel(top+1, left), s.pixel(top+1, left+1)
	blend := func(a, b, low, at float64) float64 { // in float32, as integer images are truncated afterwards
		return float64(float32(float32(low+1-at)*float32(a)) + float32(float32(at-low)*float32(b)))
	}
	for d := range into {
		into[d] = blend(blend(topLeft[d], topRight[d], left, x), blend(bottomLeft[d], bottomRight[d], left, x), top, y)
	}
}

func projectiveTransform(k *op.Call) ([]*tensor.Tensor, error) {
	height, width, err := positiveSize(k, 2)
	if err = cmp.Or(k.WantRanks([]int{4, 2, 1, 0}[:len(k.In)]...), err); err != nil {
		return nil, err
	}
	in, transforms := k.In[0].Shape(), k.In[1].Shape()
	if transforms[1] != 8 || transforms[0] != 1 && transforms[0] != in[0] {
		return nil, status.Invalidf("transforms must have shape [1,8] or [%d,8], got %v", in[0], transforms)
	}
	shape, fill := tensor.Shape{in[0], height, width, in[3]}, []float64{0}
	if err := tensor.CheckSize(tensor.Float64, shape); err != nil {
		return nil, err
	}
	if len(k.In) > 3 {
		fill = k.In[3].Cast(k.OutTypes[0]).Float64s()
	}
	pixels, out, matrices := k.In[0].Float64s(), make([]float64, shape.Size()), floats(k.In[1])
	s := sampler{nil, slices.Repeat(fill, min(in[3], len(out))), in[1], in[2], in[3], k.Text("interpolation") == "NEAREST", folds[k.Text("fill_mode")]}
	for image, to := 0, out; len(to) > 0; image++ {
		s.pixels = pixels[image*in[1:].Size():]
		for pixel := range height * width {
			s.read(to[:s.depth], matrices[image%transforms[0]*8:], float32(pixel/width), float32(pixel%width))
			to = to[s.depth:]
		}
	}
	return op.One(tensor.FromFloat64s(k.OutTypes[0], shape, out))
}

// glimpseStart returns where a glimpse begins along a dimension of the image.
func glimpseStart(k *op.Call, offset float32, image, glimpse int) int {
	centred, normalised := k.Bool("centered"), k.Bool("normalized")
	isMiddle := k.Op.Name == "ExtractGlimpse" || centred && normalised // otherwise the offset is that of the corner
	if normalised {
		offset *= float32(image)
	}
	if centred && isMiddle {
		offset /= 2
	}
	if centred {
		offset += float32(image) / 2
	}
	if isMiddle {
		offset -= float32(glimpse) / 2
	}
	if !(offset > -math.MaxInt32 && offset < math.MaxInt32) {
		return image
	}
	return int(offset)
}

// glimpseNoise returns the source of what lies beyond an image, for each channel. The op is stateless, so the seed is fixed.
func glimpseNoise(k *op.Call, image []float32, depth int) func(channel int) float32 {
	random := rand.New(rand.NewPCG(0, 0))
	switch noise := k.Text("noise"); {
	case noise == "zero":
		return func(int) float32 { return 0 }
	case noise == "uniform" || k.Bool("uniform_noise"):
		return func(int) float32 { return random.Float32() }
	}
	means, squares, count := make([]float64, depth), make([]float64, depth), float64(len(image)/depth)
	for i, x := range image {
		means[i%depth] += float64(x) / count
		squares[i%depth] += float64(x) * float64(x) / count
	}
	return func(d int) float32 {
		return float32(means[d] + random.NormFloat64()*math.Sqrt(max(0, squares[d]-means[d]*means[d])))
	}
}

func extractGlimpse(k *op.Call) ([]*tensor.Tensor, error) {
	if err := k.WantRanks(4, 1, 2); err != nil {
		return nil, err
	}
	in, size, offsets := k.In[0].Shape(), k.In[1].Ints(), floats(k.In[2])
	switch noise := k.Text("noise"); {
	case len(size) != 2 || !k.In[2].Shape().Equal(tensor.Shape{in[0], 2}):
		return nil, status.Invalidf("want a height and width, and offsets of shape [%d,2], got %v and shape %v", in[0], size, k.In[2].Shape())
	case k.Bool("uniform_noise") && noise != "" && noise != "uniform":
		return nil, status.Invalidf("noise %q cannot be used with uniform_noise", noise)
	}
	result, err := op.NewTensor(tensor.Float32, in[0], size[0], size[1], in[3])
	if err != nil {
		return nil, err
	}
	depth, imageSize := in[3], in[1:].Size()
	for b, to := 0, floats(result); len(to) > 0; b++ {
		image := floats(k.In[0])[b*imageSize:][:imageSize]
		top, left := glimpseStart(k, offsets[2*b], in[1], size[0]), glimpseStart(k, offsets[2*b+1], in[2], size[1])
		noise := glimpseNoise(k, image, depth)
		for pixel := range size[0] * size[1] {
			if y, x := top+pixel/size[1], left+pixel%size[1]; y >= 0 && y < in[1] && x >= 0 && x < in[2] {
				copy(to[:depth], image[(y*in[2]+x)*depth:])
			} else {
				for d := range depth {
					to[d] = noise(d)
				}
			}
			to = to[depth:]
		}
	}
	return op.One(result)
}
