"""The cycle, loads and what people ask for. It knows sources and targets only by their contracts."""
