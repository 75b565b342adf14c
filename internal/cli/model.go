package cli

import (
	"github.com/spf13/cobra"

	"github.com/parmana/parmana/internal/outbound/llm"
)

// AddModelFlags adds the --model-url, --model and --model-timeout flags to c, and binds them to config.
func AddModelFlags(c *cobra.Command, config *llm.Config) {
	flags := c.Flags()
	flags.StringVar(&config.URL, "model-url", "", "the `URL` of an OpenAI-compatible API that evaluates playbook conditions, such as https://api.openai.com/v1; the API key is read from "+llm.KeyVariable)
	flags.StringVar(&config.ModelName, "model", "", "the `name` of the model for all evaluations and reviews, overriding the models that playbooks specify")
	flags.DurationVar(&config.Timeout, "model-timeout", llm.DefaultTimeout, "the maximum `duration` of a model call")
}
