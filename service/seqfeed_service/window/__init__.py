"""From a window plan to parcels. Pure, given the store."""
