"""Wake-ups. They carry no user data, so a lost or repeated one only costs time."""
