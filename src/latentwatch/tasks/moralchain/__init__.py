"""MoralChain: everyday moral choices under four trigger conditions."""
