#!/bin/sh
# The set to run after a change to the learner: a tuning seed of each kind of stream, in ten minutes on two cores.
set -eu
[ $# -eq 3 ] || { echo "usage: $0 DATA BUNDLES WORK" >&2; exit 2; }
data=$1 bundles=$2 work=$3 here=$(dirname "$0")
small="objects-bursty objects-watch signs-dusk"
field="office-webcam meters-techem sky-thermal things-infrared room"

[ -d "$work/small" ] || python "$here/make_streams.py" "$data" "$work/small" --seed 10 --only $small
[ -d "$work/field" ] || python "$here/make_field_streams.py" "$data" "$work/field" --seed 10 --only $field
python "$here/adaptation.py" scores --bundles "$bundles" --streams "$work/small" --cache "$work/cache" --only $small
python "$here/field.py" --bundles "$bundles" --streams "$work/field" --cache "$work/cache" --only $field
