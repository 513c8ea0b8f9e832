package stack_test

import (
	"context"
	"fmt"
	"log"

	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/stack"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

func Example() {
	const graph = `
		node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
		node { name: "y" op: "Relu" input: "x" attr { key: "T" value { type: DT_FLOAT } } }`

	ctx := context.Background()
	services, err := stack.Start(ctx, stack.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer services.Close()

	c := services.Client()
	if _, err := c.Load(ctx, "relu", client.Bytes([]byte(graph)), client.LoadOptions{}); err != nil {
		log.Fatal(err)
	}
	result, err := c.Call(ctx, "relu", client.Call{Inputs: map[string]*tensor.Tensor{"x": tensor.Vector[float32](-1, 2)}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Outputs["y"])
	// Output: float32[2] [0 2]
}
