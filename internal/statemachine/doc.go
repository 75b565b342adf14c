// Package statemachine contains the configuration state and the only code that makes decisions. It is
// deterministic: the time and the stored records are inputs, and the output is a WriteSet. The daemon and an
// offline audit therefore run the same code.
//
// A request passes through three stages:
//
//  1. VerifyRequest verifies signatures. It needs no state, and runs in parallel.
//  2. State.Prepare evaluates the rules against an immutable snapshot, also in parallel.
//  3. Txn.ApplyDecision runs in the single writer, in log order, and applies the order-dependent checks: time,
//     consumed nonces, pending requests and budgets.
//
// The daemon's writer uses NewSequencedTxn, which never parses a request or evaluates a policy. It reads those results
// from the PreparedDecision and from a Memo, and returns ErrStale if one is missing or out of date. Any other Txn
// computes them on demand and stores them, so a dry run on a read snapshot prepares for the writer.
//
// A signed statement passes through VerifyStatement, View.PrepareStatement and Txn.ApplyStatement in the same
// way. The audit replays an entry of any type with PrepareEntry and Txn.ApplyRecordedEntry.
//
// A *wire.Problem rejects the input, and an error that wraps ErrStore reports a failed read. A method that
// returns an error returns no WriteSet.
package statemachine
