import logging

# It warns at import that Triton's compiler is absent, which is left out on purpose.
logging.getLogger("torch.utils.flop_counter").disabled = True
