package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"

	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/stack"
	"github.com/trestle-ml/trestle/pkg/status"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// startWithSquare runs the services in this process, with the model y = x * x loaded as "square".
func startWithSquare(config stack.Config) *stack.Stack {
	services, err := stack.Start(context.Background(), config)
	if err == nil {
		_, err = services.Client().Load(context.Background(), "square", client.Path("testdata/square.pbtxt"), client.LoadOptions{})
	}
	if err != nil {
		log.Fatal(err)
	}
	return services
}

func Example() {
	deployment := startWithSquare(stack.Config{Listen: "127.0.0.1:0"})
	defer deployment.Close()

	ctx := context.Background()
	c, err := client.Connect(ctx, deployment.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	x, err := tensor.FromSlice([]float32{1, 2, 3, 4}, 2, 2)
	if err != nil {
		log.Fatal(err)
	}
	result, err := c.Call(ctx, "square", client.Call{Inputs: map[string]*tensor.Tensor{"x": x}})
	if err != nil {
		log.Fatal(err)
	}
	y, err := tensor.ToSlice[float32](result.Outputs["y"])
	fmt.Println(y, err)
	// Output: [1 4 9 16] <nil>
}

func ExampleClient_Load() {
	services := startWithSquare(stack.Config{})
	defer services.Close()

	// An embed.FS works in the same way. The name is in use, so this makes a new version.
	source := client.FS(os.DirFS("testdata"), "square.pbtxt")
	model, err := services.Client().Load(context.Background(), "square", source, client.LoadOptions{})
	if err != nil {
		log.Fatal(err)
	}
	input := model.Signatures[0].Inputs[0]
	fmt.Println(model.Version, model.State, input.Name, input.DType, input.Shape)
	// Output: 2 ready x float32 [-1 2]
}

func ExampleClient_Call_concurrently() {
	services := startWithSquare(stack.Config{})
	defer services.Close()

	squares := make([]float32, 4)
	var callers sync.WaitGroup
	for i := range squares {
		callers.Go(func() {
			x, _ := tensor.FromSlice([]float32{float32(i), 0}, 1, 2)
			result, err := services.Client().Call(context.Background(), "square", client.Call{Inputs: map[string]*tensor.Tensor{"x": x}})
			if err != nil {
				log.Fatal(err)
			}
			squares[i] = tensor.Data[float32](result.Outputs["y"])[0]
		})
	}
	callers.Wait()
	fmt.Println(squares)
	// Output: [0 1 4 9]
}

func ExampleClient_Call_errors() {
	services := startWithSquare(stack.Config{})
	defer services.Close()

	call := client.Call{Inputs: map[string]*tensor.Tensor{"x": tensor.Vector[float32](1, 2, 3)}}
	_, err := services.Client().Call(context.Background(), "square", call)
	var failure *status.Error
	if errors.As(err, &failure) {
		fmt.Println(failure.Code, "from the", failure.Stage)
	}
	// Output: invalid_argument from the executor
}
