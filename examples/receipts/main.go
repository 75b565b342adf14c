// Receipts is an example signal source. It reports whether a directory contains the receipt for an expense
// claim, and signs its responses. At startup it prints the source document that registers it.
//
//	go run ./examples/receipts -folder ./receipts > source.json
package main

import (
	"crypto/ed25519"
	"encoding/base64"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

func main() {
	listenAddress := flag.String("listen", "127.0.0.1:8760", "the `address` to listen on")
	directory := flag.String("folder", ".", "the `directory` that contains the receipts, each named CLAIM.pdf")
	flag.Parse()
	receiptsRoot, err := os.OpenRoot(*directory)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", *listenAddress) //nolint:noctx // the listener is open until the process exits
	if err != nil {
		log.Fatal(err)
	}
	// A production service would persist its key. This example must be registered again after each restart.
	publicKey, privateKey, _ := ed25519.GenerateKey(nil)
	origin := "http://" + listener.Addr().String()
	fmt.Printf(`{"name": "receipts", "url": "%s/claims/{subject}", "claims": {"attached": "/receipt/attached"}, "publicKey": %q}`+"\n",
		origin, base64.StdEncoding.EncodeToString(publicKey))

	http.HandleFunc("GET /claims/{claim}", func(w http.ResponseWriter, r *http.Request) {
		// If the signed header named another claim's URL, the response could be replayed for that claim.
		questionHeader := r.Header.Get("Parmana-Question")
		if _, signedURL, _ := strings.Cut(questionHeader, " "); signedURL != origin+r.RequestURI {
			http.Error(w, "Parmana-Question must contain the URL of this request", http.StatusBadRequest)
			return
		}
		// A claim ID must not contain a path separator, or several IDs would resolve to one receipt.
		claimID := r.PathValue("claim")
		_, statErr := receiptsRoot.Stat(claimID + ".pdf")
		body := fmt.Sprintf(`{"receipt": {"attached": %t}}`, statErr == nil && !strings.ContainsAny(claimID, `/\`))
		signature := ed25519.Sign(privateKey, []byte("parmana source answer\n"+questionHeader+"\n"+body))
		w.Header().Set("Parmana-Signature", base64.StdEncoding.EncodeToString(signature))
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(body))
	})
	log.Fatal((&http.Server{ReadHeaderTimeout: 5 * time.Second}).Serve(listener))
}
