from benchmarks.language.race import main

if __name__ == "__main__":
    main()
