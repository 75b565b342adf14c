package wire_test

import (
	"fmt"

	"github.com/parmana/parmana/wire"
)

func ExampleParseRequest() {
	request, err := wire.ParseRequest([]byte(`{"action": "expense:reimburse", "parameters": {"amount": 4800.50}}`))
	if err != nil {
		panic(err)
	}
	fmt.Println(request.Action, request.Parameters.Get("amount"))

	_, err = wire.ParseRequest([]byte(`{"action": "expense:reimburse", "parameter": {}}`))
	fmt.Println(err)
	// Output:
	// expense:reimburse 4800.5
	// a request has no field "parameter"; did you mean parameters?
}

// The digest depends on the values in a request, and not on member order or number notation.
func ExampleRequest_Digest() {
	firstRequest, _ := wire.ParseRequest([]byte(`{"action": "pay", "parameters": {"amount": 4800}}`))
	secondRequest, _ := wire.ParseRequest([]byte(`{"parameters": {"amount": 4.8e3}, "action": "pay"}`))
	fmt.Println(firstRequest.Digest() == secondRequest.Digest())
	// Output: true
}
