// Command classifier builds a small network in Go, and trains it to tell three spirals apart.
//
//	go run ./examples/classifier [graph.pb]
//
// Given a file name, it also writes the graph there.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"os"

	"github.com/trestle-ml/trestle/pkg/build"
	"github.com/trestle-ml/trestle/pkg/build/tf"
	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/stack"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

const classes, hidden, batch, steps = 3, 32, 128, 600

func main() {
	graphDef, err := network()
	if err == nil && len(os.Args) > 1 {
		err = os.WriteFile(os.Args[1], graphDef, 0o666)
	}
	if err == nil {
		err = train(context.Background(), graphDef, os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// network returns a graph with the feeds points and labels, the fetches loss and accuracy, and the targets init and train.
func network() ([]byte, error) {
	g, random := build.New(), rand.New(rand.NewPCG(1, 1))
	scalar := func(value float32) build.Output { return g.Const(tensor.Scalar(value)) }
	type weight struct{ handle, velocity build.Output }
	var weights []weight
	variable := func(name string, scale float64, shape ...int) build.Output {
		initial := tensor.New(tensor.Float32, shape)
		for i := range initial.Len() {
			tensor.Data[float32](initial)[i] = float32(scale * random.NormFloat64())
		}
		v := g.Variable(name, initial)
		weights = append(weights, weight{v.Handle, g.Variable(name+"/velocity", tensor.New(tensor.Float32, shape)).Handle})
		return v.Value
	}
	dense := func(name string, x build.Output, from, to int) build.Output {
		return tf.BiasAdd(g, tf.MatMul(g, x, variable(name+"/kernel", math.Sqrt(2/float64(from)), from, to)), variable(name+"/bias", 0, to))
	}

	points := g.Placeholder("points", tensor.Float32, build.Shape{-1, 2})
	labels := g.Placeholder("labels", tensor.Int64, build.Shape{-1})
	logits := dense("logits", tf.Relu(g, dense("hidden", points, 2, hidden)), hidden, classes)
	losses, _ := tf.SparseSoftmaxCrossEntropyWithLogits(g, logits, labels)
	rows, columns := g.Const(tensor.Scalar[int32](0)), g.Const(tensor.Scalar[int32](1))
	loss := tf.Mean(g, losses, rows, build.Name("loss"))
	right := tf.Equal(g, tf.ArgMax(g, logits, columns), labels)
	tf.Mean(g, tf.Cast(g, right, tensor.Float32), rows, build.Name("accuracy"))

	var handles []build.Output
	for _, w := range weights {
		handles = append(handles, w.handle)
	}
	var updates []build.Operation
	for i, gradient := range g.Gradients([]build.Output{loss}, handles) {
		updates = append(updates, tf.ResourceApplyMomentum(g, handles[i], weights[i].velocity, scalar(0.2), gradient, scalar(0.9), build.After(loss.Op)))
	}
	g.Group("train", updates...)
	g.Initialiser("init")
	return g.GraphDef()
}

// spirals returns a batch of points, each on the arm that its label names.
func spirals(random *rand.Rand) map[string]*tensor.Tensor {
	points, labels := tensor.New(tensor.Float32, tensor.Shape{batch, 2}), make([]int64, batch)
	for i := range labels {
		labels[i] = random.Int64N(classes)
		radius := 0.1 + random.Float64()
		sin, cos := math.Sincos(2*math.Pi*float64(labels[i])/classes + 4*radius + 0.2*random.NormFloat64())
		copy(tensor.Data[float32](points)[2*i:], []float32{float32(radius * cos), float32(radius * sin)})
	}
	return map[string]*tensor.Tensor{"points": points, "labels": tensor.Vector(labels...)}
}

func train(ctx context.Context, graphDef []byte, report io.Writer) error {
	trestle, err := stack.Start(ctx, stack.Config{})
	if err != nil {
		return err
	}
	defer trestle.Close()
	c, random := trestle.Client(), rand.New(rand.NewPCG(2, 2))
	if _, err := c.Load(ctx, "spirals", client.Bytes(graphDef), client.LoadOptions{}); err != nil {
		return err
	}
	if _, err := c.Call(ctx, "spirals", client.Call{Targets: []string{"init"}}); err != nil {
		return err
	}
	for step := range steps + 1 {
		result, err := c.Call(ctx, "spirals", client.Call{Inputs: spirals(random), Fetches: []string{"loss", "accuracy"}, Targets: []string{"train"}})
		if err != nil {
			return err
		}
		if step%100 == 0 {
			fmt.Fprintf(report, "step %3d  loss %.3f  accuracy %.2f\n", step, result.Outputs["loss"].Float64s()[0], result.Outputs["accuracy"].Float64s()[0])
		}
	}
	return nil
}
