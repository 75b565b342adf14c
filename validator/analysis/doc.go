// Package analysis statically analyzes policies over all possible requests. ExplainPolicy reports what a policy can
// approve, InspectPolicy reports probably unintended behavior, and ComparePolicies reports how two versions differ.
//
// Each request path that a policy reads is an input variable, whose values are partitioned into equivalence
// classes called cells. For example, a limit of 2,500 partitions the numbers into three cells: below, equal and
// above. Each rule is translated to a formula over cells by evaluating its tests with the engine on one
// representative per cell, and package solver decides the satisfiability of the formulas.
//
// The partition is exact for booleans, numbers, and string equality and membership. For patterns, lengths and
// arrays, a few values are sampled, and a residual cell represents all others. A test on the residual cell is a
// free boolean variable, so the model over-approximates and an unsatisfiable result is a proof. A query that is
// satisfiable only in a residual cell, or that exceeds the step limit, is reported as "cannot tell".
//
// The operands of a structured operator form a tree by containment, with a cell for each node and one for
// unparsable text. A comparison adds a cell for the near misses of each operand. The residual cell then covers
// their combinations, under constraints that every real string satisfies. Each test is translated for the text
// as written and after folding, and a request that the engine would deny as ambiguous_value is not approvable.
//
// The engine evaluates every example before it is reported. Requests in which a signal has a type that no
// analyzed policy declares are excluded.
package analysis
