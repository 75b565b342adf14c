package jsonvalue_test

import (
	"fmt"

	"github.com/parmana/parmana/jsonvalue"
)

func ExampleParse() {
	value, err := jsonvalue.Parse([]byte(`{"id": 9007199254740993, "amount": 4.8e3}`))
	if err != nil {
		panic(err)
	}
	fmt.Println(value)

	_, err = jsonvalue.Parse([]byte(`{"amount": 1, "amount": 2}`))
	fmt.Println(jsonvalue.ToDiagnostic(err).Code)
	// Output:
	// {"amount":4800,"id":9007199254740993}
	// duplicate_key
}

func ExampleNumber_Add() {
	a, _ := jsonvalue.ParseNumber("0.1")
	b, _ := jsonvalue.ParseNumber("0.2")
	fmt.Println(a.Add(b))
	// Output: 0.3
}
