DATABASE="${DATABASE:-shop}"
BACKUP_DIR="${BACKUP_DIR:-/var/backups/shop}"
