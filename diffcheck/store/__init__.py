"""Cases on disk: saved, pinned or captured. Only torch's restricted loader unpickles any."""
