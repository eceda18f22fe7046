"""Writers of formats that other runtimes execute."""
