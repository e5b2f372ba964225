// A program that needs no other file, to tell Pinfold's time in a container from the storage driver's.
int main() { return 0; }
