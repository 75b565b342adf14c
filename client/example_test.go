package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/parmana/parmana/client"
	"github.com/parmana/parmana/wire"
)

func ExampleAgent_Submit() {
	// This stub replaces a daemon, and denies every request.
	daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusForbidden)
		_, _ = io.WriteString(w, `{"outcome": "reject", "code": "rule_rejected", "reason": "The amount exceeds the limit."}`)
	}))
	defer daemon.Close()

	agent, err := client.NewAgent(client.Config{URL: daemon.URL}, "pmn_TOKEN")
	if err != nil {
		panic(err)
	}
	_, err = agent.Submit(context.Background(), &wire.Request{Action: "expense:reimburse"})
	if notApproved, ok := errors.AsType[*client.NotApprovedError](err); ok {
		fmt.Println(notApproved.Answer.Code, notApproved.Answer.Reason)
	}
	// Output: rule_rejected The amount exceeds the limit.
}

func ExampleExecutor_Require() {
	executor, err := client.NewExecutor(client.Config{URL: "https://parmana.example.com"}, "sha256:DEPLOYMENT", "payments")
	if err != nil {
		panic(err)
	}
	handler := executor.Require("expense:reimburse", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		grant := client.GrantIn(r.Context())
		fmt.Println("pay", grant.Parameters.Get("amount"), "with the idempotency key", grant.DecisionID)
	}))

	// A request with no execution token is rejected before it reaches the payment handler.
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/pay", nil))
	fmt.Println(response.Code)
	// Output: 403
}
