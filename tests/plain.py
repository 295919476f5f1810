"""Reference implementations on a transformers model, without a cache or batching."""

import torch


def embed_tokens(model, tokens):
    return model.get_input_embeddings()(torch.tensor(tokens, dtype=torch.long))


@torch.no_grad()
def run_latent_steps(model, prompt, thought_count, closing_tokens, feedback=lambda index, hidden: hidden):
    """Return the input embeddings up to the reply, and the thoughts among them."""
    inputs = embed_tokens(model, prompt)
    for index in range(thought_count):
        hidden = model(inputs_embeds=inputs[None], output_hidden_states=True).hidden_states[-1][0, -1]
        inputs = torch.cat([inputs, feedback(index, hidden)[None]])
    return torch.cat([inputs, embed_tokens(model, closing_tokens)]), inputs[len(prompt) :]


@torch.no_grad()
def generate_tokens(model, inputs, max_new_tokens, end_token):
    reply = []
    while len(reply) < max_new_tokens:
        logits = model(inputs_embeds=torch.cat([inputs, embed_tokens(model, reply)])[None]).logits
        if (token := logits[0, -1].argmax().item()) == end_token:
            break
        reply.append(token)
    return tuple(reply)


@torch.no_grad()
def compute_logprob(model, inputs, tokens):
    logits = model(inputs_embeds=torch.cat([inputs, embed_tokens(model, tokens)])[None]).logits
    return logits[0, len(inputs) - 1 : -1].log_softmax(-1)[range(len(tokens)), list(tokens)].sum().item()


@torch.no_grad()
def compute_residuals(model, inputs):
    """Return [L + 1, positions, d]: transformers' hidden states, with the last before the final norm."""
    outputs, last_block = [], (getattr(model.base_model, "h", None) or model.base_model.layers)[-1]
    with last_block.register_forward_hook(lambda _, __, output: outputs.append(output)):
        hidden_states = model(inputs_embeds=inputs[None], output_hidden_states=True).hidden_states
    return torch.cat([*hidden_states[:-1], outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]])
