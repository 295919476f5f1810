"""The model ids of the built-in judges, and the short names that stand for them."""

OPENAI = "openai/gpt-6-luna"
ANTHROPIC = "anthropic/claude-haiku-5-5"
GOOGLE = "google/gemini-3.8-flash"

LOCAL = "local"  # the default local judge, which depends on the rubric
LOCAL_PANEL = ("local/embedding", "local/instructed", "local/nli")

SHORT_NAMES = {
    "local-panel": LOCAL_PANEL,
    "gpt-4o": ("openai/gpt-4o",),
    "gpt": (OPENAI,),
    "panel": (ANTHROPIC, GOOGLE, OPENAI),
}
# These are accepted, so that their cached votes stay readable, but never offered. gpt-4o, the MoralChain
# paper's judge, shuts down on 2027-01-14.
RETIRED_NAMES = ("gpt-4o",)

# By provider, the replacement for a retired model.
CURRENT_MODELS = {"openai": OPENAI, "anthropic": ANTHROPIC, "google": GOOGLE}
