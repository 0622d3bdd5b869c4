#!/usr/bin/env bash
set -eu

source "$(dirname "$0")/settings.sh"

mkdir -p "$BACKUP_DIR"
target="$BACKUP_DIR/$DATABASE-$(date -u +%Y-%m-%d).sql"

pg_dump "$DATABASE" >"$target.partial"
mv "$target.partial" "$target"

echo "wrote $target"
