package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/trestle-ml/trestle/pkg/client"
	"github.com/trestle-ml/trestle/pkg/tensor"
)

// longestExample is the most elements of an input that a command line spells out.
const longestExample = 64

// curlExample returns a command that calls a signature through a gateway, or "" if REST cannot carry its inputs.
// Large inputs come from jq.
func curlExample(model string, signature client.Signature) string {
	name, folder, _ := strings.Cut(cmp.Or(model, "model"), "@")
	address := "http://localhost:8501/v1/models/" + strings.ReplaceAll(url.PathEscape(name), ":", "%3A")
	if folder != "" {
		address += "/versions/" + url.PathEscape(folder)
	}
	head := fmt.Sprintf(`{"signature_name": %s, `, jsonString(signature.Name))
	verb := strings.TrimPrefix(signature.Method, "tensorflow/serving/")
	if (verb == "classify" || verb == "regress") && len(signature.Inputs) == 1 && signature.Inputs[0].DType == "string" {
		return fmt.Sprintf("curl %s -d %s", shellWord(address+":"+verb), shellWord(head+`"examples": [{"FEATURE": 0.0}]}`))
	}
	var inputs []string
	large := slices.ContainsFunc(signature.Inputs, func(e client.Endpoint) bool { return exampleShape(e).Size() > longestExample })
	for _, input := range signature.Inputs {
		dtype, err := tensor.ParseDType(input.DType)
		if err != nil || dtype.IsComplex() || dtype.IsObject() {
			return ""
		}
		value := cmp.Or(map[tensor.DType]string{tensor.String: `""`, tensor.Bool: "false"}[dtype], "0")
		for _, dim := range slices.Backward(exampleShape(input)) {
			if large || dim > longestExample {
				value, large = fmt.Sprintf("[range(%d) | %s]", dim, value), true
			} else {
				value = "[" + strings.TrimSuffix(strings.Repeat(value+", ", dim), ", ") + "]"
			}
		}
		inputs = append(inputs, jsonString(input.Name)+": "+value)
	}
	body, address := shellWord(head+`"inputs": {`+strings.Join(inputs, ", ")+"}}"), shellWord(address+":predict")
	if large {
		return fmt.Sprintf("jq -cn %s | curl %s -d @-", body, address)
	}
	return fmt.Sprintf("curl %s -d %s", address, body)
}

// exampleShape gives each dimension that may vary a length of 1.
func exampleShape(input client.Endpoint) (shape tensor.Shape) {
	if input.UnknownRank {
		return tensor.Shape{1}
	}
	for _, dim := range input.Shape {
		shape = append(shape, max(dim, 1))
	}
	return shape
}

func jsonString(text string) string {
	quoted, _ := json.Marshal(text) // no string fails
	return string(quoted)
}

func shellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
