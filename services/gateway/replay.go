package gateway

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
	pb "github.com/trestle-ml/trestle/services/gateway/servingproto"
)

// Replay says how to run a log of requests.
type Replay struct {
	// Model, if set, answers every request, whichever model that names.
	Model *client.Model
	// A float may differ from the logged one by Absolute, plus Relative times the logged one's size.
	Absolute, Relative float64
	// Report is told of each difference.
	Report func(record int, difference string)
}

// Tally counts a log's records. Unchecked ones ran, but had no logged response to compare with.
type Tally struct{ Same, Different, Unchecked int }

// Replay runs the requests in a TFRecord file of PredictionLog messages, in order, and compares the responses.
func (g *Gateway) Replay(ctx context.Context, file io.Reader, replay Replay) (tally Tally, err error) {
	in := inference{g, g.find}
	if replay.Model != nil {
		in.find = (&servable{name: replay.Model.Name, number: int64(replay.Model.Version), model: replay.Model}).always
	}
	err = readLogs(file, func(number int, log *pb.Log) error {
		logged, err := g.results(ctx, log)
		if err != nil {
			return err
		}
		var differences []string
		if got, err := in.replayOne(ctx, log); ctx.Err() != nil || status.CodeOf(err).Retryable() {
			return err
		} else if err != nil {
			differences = []string{"the request failed: " + err.Error()}
		} else if len(logged) == 0 {
			tally.Unchecked++
			return nil
		} else {
			differences = replay.compare(logged, got)
		}
		for _, difference := range differences {
			replay.Report(number, difference)
		}
		if len(differences) > 0 {
			tally.Different++
		} else {
			tally.Same++
		}
		return nil
	})
	return tally, err
}

func (in inference) replayOne(ctx context.Context, log *pb.Log) (map[string]*tensor.Tensor, error) {
	ctx, cancel := context.WithTimeout(ctx, in.config.Timeout)
	defer cancel()
	answered, err := in.rerun(ctx, log)
	if err != nil {
		return nil, err
	}
	return in.results(ctx, answered)
}

// results turns any kind of response into named tensors, so that one comparison serves them all.
func (g *Gateway) results(ctx context.Context, log *pb.Log) (_ map[string]*tensor.Tensor, err error) {
	results := map[string]*tensor.Tensor{}
	for name, output := range log.GetPredict().GetResponse().GetOutputs() {
		if results[name], err = g.decodeTensor(ctx, output); err != nil {
			return nil, fmt.Errorf("output %q: %w", name, err)
		}
	}
	addExampleResults(results, "", log.GetClassify().GetResponse().GetResult(), log.GetRegress().GetResponse().GetResult())
	for i, result := range log.GetMulti().GetResponse().GetResults() {
		addExampleResults(results, fmt.Sprintf("task %d ", i), result.GetClassifications(), result.GetRegressions())
	}
	return results, nil
}

func addExampleResults(results map[string]*tensor.Tensor, prefix string, classified *pb.Classifications, regressed *pb.Regressions) {
	var labels []string
	var scores, values []float32
	for _, row := range classified.GetRows() {
		for _, class := range row.GetClasses() {
			labels, scores = append(labels, class.GetLabel()), append(scores, class.GetScore())
		}
	}
	for _, row := range regressed.GetRows() {
		values = append(values, row.GetValue())
	}
	if classified != nil {
		results[prefix+"classes"], results[prefix+"scores"] = tensor.Vector(labels...), tensor.Vector(scores...)
	}
	if regressed != nil {
		results[prefix+"outputs"] = tensor.Vector(values...)
	}
}

func (r *Replay) compare(logged, got map[string]*tensor.Tensor) (differences []string) {
	all := maps.Clone(logged)
	maps.Copy(all, got)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if difference := r.compareTensors(logged[name], got[name]); difference != "" {
			differences = append(differences, fmt.Sprintf("output %q: %s", name, difference))
		}
	}
	return differences
}

func (r *Replay) compareTensors(logged, got *tensor.Tensor) string {
	switch {
	case logged == nil:
		return "it is not in the log"
	case got == nil:
		return "it is only in the log"
	case logged.DType() != got.DType() || !logged.Shape().Equal(got.Shape()):
		return fmt.Sprintf("logged %v%v, got %v%v", logged.DType(), logged.Shape(), got.DType(), got.Shape())
	case logged.DType() == tensor.String:
		return compareElements(tensor.Data[string](logged), tensor.Data[string](got), "%.80q", equal)
	case logged.DType().Real().IsFloat():
		part := logged.DType().Real()
		return compareElements(viewAs(logged, part).Float64s(), viewAs(got, part).Float64s(), "%.9g", r.near)
	default:
		return compareElements(logged.Int64s(), got.Int64s(), "%d", equal)
	}
}

func equal[T comparable](a, b T) bool { return a == b }

func (r *Replay) near(logged, got float64) bool {
	return logged == got || math.IsNaN(logged) && math.IsNaN(got) ||
		!math.IsInf(logged, 0) && math.Abs(got-logged) <= r.Absolute+r.Relative*math.Abs(logged)
}

func compareElements[T any](logged, got []T, verb string, same func(a, b T) bool) string {
	count, first := 0, 0
	for i := range slices.Backward(logged) {
		if !same(logged[i], got[i]) {
			count, first = count+1, i
		}
	}
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d values differ, first at %d: logged "+verb+", got "+verb, count, len(logged), first, logged[first], got[first])
}
