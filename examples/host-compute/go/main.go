// This worker computes the op RunningMax for the deployment at TRESTLE_SERVER.
package main

import (
	"context"
	"log"
	"os"

	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func runningMax(_ context.Context, work *client.Work) ([]*tensor.Tensor, error) {
	x := work.Inputs[0] // it is this function's to change
	for i, values := 1, tensor.Data[float32](x); i < len(values); i++ {
		values[i] = max(values[i], values[i-1])
	}
	return []*tensor.Tensor{x}, nil
}

func main() {
	ctx := context.Background()
	c, err := client.Connect(ctx, os.Getenv("TRESTLE_SERVER"))
	if err == nil {
		err = c.Register(ctx, client.Op{Signature: "RunningMax(x: float32) -> (y: float32)", Shapes: []string{"x"}}, runningMax)
	}
	if err != nil {
		log.Fatal(err)
	}
	log.Println("ready")
	select {}
}
