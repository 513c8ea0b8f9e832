package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/stack"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func ExampleClient_Register() {
	ctx := context.Background()
	services, err := stack.Start(ctx, stack.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer services.Close()
	c := services.Client() // a worker in a process of its own would use client.Connect

	op := client.Op{Signature: "RunningMax(x: float32) -> (y: float32)", Shapes: []string{"x"}}
	err = c.Register(ctx, op, func(_ context.Context, work *client.Work) ([]*tensor.Tensor, error) {
		for i, values := 1, tensor.Data[float32](work.Inputs[0]); i < len(values); i++ {
			values[i] = max(values[i], values[i-1])
		}
		return work.Inputs, nil
	})
	if err != nil {
		log.Fatal(err)
	}

	if _, err := c.Load(ctx, "peaks", client.Path("../../examples/host-compute/peaks.pbtxt"), client.LoadOptions{}); err != nil {
		log.Fatal(err)
	}
	result, err := c.Call(ctx, "peaks", client.Call{Inputs: map[string]*tensor.Tensor{"prices": tensor.Vector[float32](3, 1, 4, 1)}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tensor.Data[float32](result.Outputs["fall"]))
	// Output: [0 2 0 3]
}
